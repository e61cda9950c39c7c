import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.util.Arrays;
import org.apache.commons.cli.Options;
import org.apache.commons.cli.PosixParser;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.srvutil.ServerUtil;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.SubCommand;

/** Runs the real mqadmin's commands in this JVM, one at a time, and keeps what they print. */
final class Mqadmin {
  private static final String EXCEPTION = "\\.\\w*Exception\\b";
  private static final ThreadLocal<OutputStream> CAPTURE = new ThreadLocal<>();

  static {
    MQAdminStartup.initCommand();
    System.setOut(diverting(System.out));
    System.setErr(diverting(System.err));
  }

  private Mqadmin() {}

  /** Checks that a command reports no exception, and prints something for each pattern. */
  static String expect(Scenario s, String line, String... patterns) throws Exception {
    var output = run(s, line);
    Check.that(!output.matches(".*" + EXCEPTION + ".*"), line + " succeeds: " + output);
    return require(line, output, patterns);
  }

  /** Checks that a command fails, and prints something for each pattern. */
  static void expectFailure(Scenario s, String line, String... patterns) throws Exception {
    require(line, require(line, run(s, line), EXCEPTION), patterns);
  }

  /**
   * What a command prints, with single spaces. In its line, $T and $G are the scenario's topic and
   * group, $B is the broker's address and $C its cluster.
   */
  static synchronized String run(Scenario s, String line) throws Exception {
    var words =
        line.replace("$T", s.topic)
            .replace("$G", s.group)
            .replace("$B", s.broker.address)
            .replace("$C", "DefaultCluster")
            .concat(" -n " + s.broker.nameServer)
            .split(" ");
    var find = MQAdminStartup.class.getDeclaredMethod("findSubCommand", String.class);
    find.setAccessible(true);
    // Some commands keep their client, which they have shut down.
    var command =
        (SubCommand) find.invoke(null, words[0]).getClass().getConstructor().newInstance();
    var options =
        command.buildCommandlineOptions(ServerUtil.buildCommandlineOptions(new Options()));
    var parsed = new PosixParser().parse(options, Arrays.copyOfRange(words, 1, words.length));
    System.setProperty(MixAll.NAMESRV_ADDR_PROPERTY, s.broker.nameServer);
    var output = new ByteArrayOutputStream();
    CAPTURE.set(output);
    try {
      command.execute(parsed, options, null);
    } catch (Exception failure) {
      failure.printStackTrace();
    } finally {
      CAPTURE.remove();
    }
    return output.toString(UTF_8).replaceAll("\\s+", " ");
  }

  private static String require(String line, String output, String... patterns) {
    for (var pattern : patterns) {
      Check.that(
          output.matches(".*" + pattern + ".*"), line + " prints " + pattern + ": " + output);
    }
    return output;
  }

  private static PrintStream diverting(PrintStream original) {
    return new PrintStream(
        new OutputStream() {
          @Override
          public void write(int octet) throws IOException {
            (CAPTURE.get() == null ? original : CAPTURE.get()).write(octet);
          }
        },
        true,
        UTF_8);
  }
}
