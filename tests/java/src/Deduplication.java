import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;

/**
 * Repeated sends. A message object keeps its id, so sending it again is what a client's own retry
 * looks like. RocketMQ has no deduplication, and stores each.
 */
final class Deduplication {
  /** How many copies two sends of one message leave. */
  static final int COPIES = Broker.IS_GANTRY ? 1 : 2;

  private static final int PUT_TOPIC = 17;

  private Deduplication() {}

  public static void aRepeatOnAnyQueueGetsTheFirstResult(Scenario s) throws Exception {
    setTopic(s, "10m");
    var message = s.nextMessage();
    var first = s.broker.producer.send(message, s.queue(1));
    var repeat = s.producer(defaults -> {}).send(message, s.queue(0));
    expectSame(first, repeat);
    s.awaitStored(s.queue(1), 1);
    s.awaitStored(s.queue(0), COPIES - 1);
  }

  public static void onlyTheSameIdAndBodyMakeARepeat(Scenario s) throws Exception {
    setTopic(s, "10m");
    var reused = s.nextMessage();
    s.broker.producer.send(reused, s.queue(0));
    reused.setBody("another body".getBytes(UTF_8));
    s.broker.producer.send(reused, s.queue(0));
    var twin = s.nextMessage();
    twin.setBody(reused.getBody());
    s.broker.producer.send(twin, s.queue(0));
    s.awaitStored(s.queue(0), 3);
  }

  public static void repeatsAreStoredUnlessTheTopicAsks(Scenario s) throws Exception {
    s.setTopic(1);
    var message = s.nextMessage();
    s.broker.producer.send(message);
    s.broker.producer.send(message);
    s.awaitStored(s.queue(0), 2);
  }

  public static void aRepeatAfterTheWindowIsStored(Scenario s) throws Exception {
    setTopic(s, "1s");
    var message = s.nextMessage();
    s.broker.producer.send(message, s.queue(0));
    Delivery.linger();
    s.broker.producer.send(message, s.queue(0));
    s.awaitStored(s.queue(0), 2);
  }

  public static void repeatedBatchesTimersAndHalfMessages(Scenario s) throws Exception {
    setTopic(s, "10m");
    var batch = List.of(s.nextMessage(), s.nextMessage());
    var timer = Timers.timed(s, "TIMER_DELAY_SEC", 2);
    var half = s.nextMessage();
    var transactor = new Transactor(s, UNKNOW);
    for (int i = 0; i < 2; i++) {
      s.broker.producer.send(batch, s.queue(0));
      s.broker.producer.send(timer, s.queue(0));
      transactor.send(half, COMMIT_MESSAGE);
    }
    Delivery.linger();
    Check.eventually(
        4 * COPIES, () -> s.stored(s.queue(0)).size() + s.stored(s.queue(1)).size(), "messages");
  }

  /** Makes the topic with two queues. */
  static void setTopic(Scenario s, String window) throws Exception {
    s.setTopic(2);
    if (Broker.IS_GANTRY) {
      Delivery.request(
          s,
          PUT_TOPIC,
          Map.of(
              "topic",
              s.topic,
              "readQueueNums",
              "2",
              "writeQueueNums",
              "2",
              "perm",
              String.valueOf(Scenario.READ_WRITE),
              "attributes",
              "+deduplication.window=" + window));
    }
  }

  static void expectSame(SendResult first, SendResult repeat) {
    Check.equal(
        Broker.IS_GANTRY,
        place(first).equals(place(repeat)),
        "whether %s is %s".formatted(place(repeat), place(first)));
  }

  private static List<Object> place(SendResult result) {
    // The id starts with the address of the node that answered, which a failover changes.
    var id = result.getOffsetMsgId();
    var locator = id.substring(id.length() - 2 * Long.BYTES);
    return List.of(result.getMessageQueue(), result.getQueueOffset(), locator);
  }
}
