import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** The `gantry` command, as an operator runs it against a scenario's broker. */
final class Gantry {
  private static final int FINDINGS = 7;

  /** The parts of what it prints that scenarios read. */
  public static final class Printed {
    public List<Finding> findings;
    public List<Story> items;
  }

  public static final class Finding {
    public String kind;
    public String group;
    public String topic;
    public List<String> clients;
    public String problem;
    public String fix;
  }

  public static final class Story {
    public List<Line> events;
    public List<Line> groups;
  }

  public static final class Line {
    public String kind;
    public String state;
  }

  private Gantry() {}

  static Printed run(Scenario s, String line) throws Exception {
    var words = new ArrayList<>(List.of(System.getenv("GANTRY")));
    words.addAll(List.of((line + " --json -n " + s.broker.nameServer).split(" ")));
    var process = new ProcessBuilder(words).start();
    var json = process.getInputStream().readAllBytes();
    var complaint = new String(process.getErrorStream().readAllBytes(), UTF_8);
    int code = process.waitFor();
    Check.that(code == 0 || code == FINDINGS, line + " works: " + complaint);
    var printed = RemotingSerializable.decode(json, Printed.class);
    Check.equal(code == FINDINGS, printed.findings != null && !printed.findings.isEmpty(), "code");
    return printed;
  }

  /** What the doctor says of the scenario's group or topic. */
  static List<Finding> findings(Scenario s) throws Exception {
    Thread.sleep(700);
    return run(s, "doctor --patience 3s").findings.stream()
        .filter(finding -> s.group.equals(finding.group) || s.topic.equals(finding.topic))
        .toList();
  }

  /** Waits until the doctor has a finding of this kind that passes the test. */
  static Finding awaitFinding(Scenario s, String kind, Predicate<Finding> test) throws Exception {
    var found = new ArrayList<Finding>();
    Check.eventually(
        "found",
        () -> {
          var all = findings(s);
          all.stream().filter(it -> it.kind.equals(kind) && test.test(it)).forEach(found::add);
          return found.isEmpty() ? all.stream().map(it -> it.problem).toList() : "found";
        },
        kind);
    return found.get(0);
  }

  /** Runs the last command that a finding's fix names. */
  static void applyFix(Scenario s, Finding finding) throws Exception {
    var parts = finding.fix.split("`");
    run(s, parts[parts.length - 2].replaceFirst("gantry ", "") + " --yes");
  }

  /** The kinds of the events in a message's history, and then its state for each group. */
  static List<String> history(Scenario s, String id) throws Exception {
    Thread.sleep(300);
    var story = run(s, "message trace " + id + " --topic " + s.topic).items.get(0);
    var words = new ArrayList<String>();
    story.events.forEach(event -> words.add(event.kind));
    story.groups.forEach(group -> words.add(group.state));
    return words;
  }
}
