import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Delay levels and timers. */
final class Timers {
  /** RocketMQ rounds a timer down to a whole second. */
  static final int ROUNDING_MS = Broker.IS_GANTRY ? 0 : 1000;

  private Timers() {}

  public static void levelsDelayAMessageToItsQueue(Scenario s) throws Exception {
    s.setTopic(2);
    var attempts = Attempts.succeeding();
    s.push(client -> client.registerMessageListener(attempts)).awaitQueues(0, 1);
    var dueMs = new HashMap<String, Long>();
    for (int level : List.of(99, 3, 1, 0)) {
      var message = s.nextMessage();
      message.setDelayTimeLevel(level);
      long delayMs = Math.min(level, Delivery.LAST_LEVEL) * 1000L;
      dueMs.put(Inbox.body(message), System.currentTimeMillis() + delayMs);
      s.broker.producer.send(message, s.queue(1));
    }
    for (var due : dueMs.entrySet()) {
      Delivery.notBefore(due.getValue(), attempts.await(due.getKey(), 0).get(0).atMs(), "a level");
    }
    Delivery.linger();
    s.awaitStored(s.queue(0), 0);
    s.awaitStored(s.queue(1), 4);
  }

  public static void timersFireOnceAndNeverEarly(Scenario s) throws Exception {
    s.setTopic(1);
    var attempts = Attempts.succeeding();
    s.push(client -> client.registerMessageListener(attempts)).awaitQueues(0);
    var dueMs = new HashMap<String, Long>();
    for (int i = 30; i > 0; i--) {
      long now = System.currentTimeMillis();
      long delayMs = 137L * i;
      dueMs.put(send(s, "TIMER_DELAY_MS", delayMs), now + delayMs);
      dueMs.put(send(s, "TIMER_DELIVER_MS", now + delayMs), now + delayMs);
      dueMs.put(send(s, "TIMER_DELAY_SEC", i % 4), now + i % 4 * 1000);
    }
    for (var due : dueMs.entrySet()) {
      long atMs = attempts.await(due.getKey(), 0).get(0).atMs();
      Delivery.notBefore(due.getValue() - ROUNDING_MS, atMs, "a timer");
    }
    Delivery.linger();
    expectEachOnTime(s, dueMs);
  }

  public static void aPendingTimerHoldsNothingUp(Scenario s) throws Exception {
    s.setTopic(1);
    send(s, "TIMER_DELAY_SEC", 3600);
    var overdue = send(s, "TIMER_DELIVER_MS", System.currentTimeMillis() - 60_000);
    var plain = s.send(1).get(0);
    // A level outranks a timer.
    var both = timed(s, "TIMER_DELAY_SEC", 3600);
    both.setDelayTimeLevel(1);
    s.broker.producer.send(both);
    var stored = Inbox.bodies(s.awaitStored(s.queue(0), 3));
    Check.equal(List.of(overdue, plain, Inbox.body(both)), stored, "the queue");
  }

  public static void aTimerHasALimit(Scenario s) throws Exception {
    s.setTopic(1);
    // Gantry's limit is a year, and RocketMQ's three days.
    int forAYear = Broker.IS_GANTRY ? 0 : Check.MESSAGE_ILLEGAL;
    for (var days : Map.of(2, 0, 365, forAYear, 367, Check.MESSAGE_ILLEGAL).entrySet()) {
      long seconds = Duration.ofDays(days.getKey()).toSeconds();
      int code = Check.codeOf(() -> send(s, "TIMER_DELAY_SEC", seconds));
      Check.equal(days.getValue(), code, days.getKey() + " days");
    }
    int code = Check.codeOf(() -> send(s, "TIMER_DELAY_MS", "soon"));
    Check.equal(Check.MESSAGE_ILLEGAL, code, "a delay that is no number");
    Check.equal(s.send(1), Inbox.bodies(s.awaitStored(s.queue(0), 1)), "the queue");
  }

  public static void aRetryIsNotTimedAgain(Scenario s) throws Exception {
    s.setTopic(1);
    var attempts = new Attempts(message -> true);
    s.push(
            client -> {
              client.setMaxReconsumeTimes(1);
              client.registerMessageListener(attempts);
            })
        .awaitQueues(0);
    var body = send(s, "TIMER_DELAY_MS", 1500);
    var tries = attempts.await(body, 0, 1);
    Delivery.notBefore(tries.get(0).atMs() + 3000, tries.get(1).atMs(), "the retry");
    Check.equal(List.of(body), Inbox.bodies(Delivery.deadLetters(s, 1)), "dead letters");
    s.awaitStored(s.queue(0), 1);
  }

  /** Checks that queue 0 gets each of these bodies once, and none before its time. */
  static void expectEachOnTime(Scenario s, Map<String, Long> dueMs) throws Exception {
    var stored = s.awaitStored(s.queue(0), dueMs.size());
    var bodies = Inbox.bodies(stored).stream().sorted().toList();
    Check.equal(dueMs.keySet().stream().sorted().toList(), bodies, "bodies");
    for (var message : stored) {
      long due = dueMs.get(Inbox.body(message)) - ROUNDING_MS;
      Delivery.notBefore(due, message.getStoreTimestamp(), "a timer");
    }
  }

  /** A message with a timer. The 4.x client has no setters for these, so its users do the same. */
  static Message timed(Scenario s, String property, Object value) {
    var message = s.nextMessage();
    MessageAccessor.putProperty(message, property, value.toString());
    return message;
  }

  static String send(Scenario s, String property, Object value) throws Exception {
    var message = timed(s, property, value);
    s.broker.producer.send(message, s.queue(0));
    return Inbox.body(message);
  }
}
