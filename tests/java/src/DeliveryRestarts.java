import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.HashMap;
import java.util.List;

/** What the broker still owes when it is killed. */
final class DeliveryRestarts {
  private DeliveryRestarts() {}

  public static void timersFireOnceAcrossARestart(Scenario s) throws Exception {
    s.setTopic(1);
    s.awaitOthers();
    // Some fire before the kill, some are due while the broker is down, and some after that.
    var dueMs = new HashMap<String, Long>();
    for (long delayMs = 10_000; delayMs > 0; delayMs -= 100) {
      long due = System.currentTimeMillis() + delayMs;
      dueMs.put(Timers.send(s, "TIMER_DELIVER_MS", due), due);
    }
    var levelled = s.nextMessage();
    levelled.setDelayTimeLevel(5);
    dueMs.put(Inbox.body(levelled), System.currentTimeMillis() + 5000);
    s.broker.producer.send(levelled);
    Check.eventually(true, () -> s.broker.admin.maxOffset(s.queue(0)) > 0, "one has fired");
    s.restartBroker();

    s.awaitStored(s.queue(0), dueMs.size());
    Delivery.linger();
    Timers.expectEachOnTime(s, dueMs);
  }

  public static void transactionsSurviveARestart(Scenario s) throws Exception {
    s.setTopic(1);
    var before = new Transactor(s, UNKNOW);
    s.awaitOthers();
    var committed = s.nextMessage();
    var undecided = s.nextMessage();
    before.send(s.nextMessage(), ROLLBACK_MESSAGE);
    before.send(undecided, UNKNOW);
    before.send(committed, COMMIT_MESSAGE);
    s.awaitStored(s.queue(0), 1);
    before.producer.shutdown();
    s.restartBroker();

    var after = new Transactor(s, COMMIT_MESSAGE);
    Check.eventually(true, () -> s.broker.admin.maxOffset(s.queue(0)) > 1, "a check's commit");
    Delivery.linger();
    var stored = Inbox.bodies(s.stored(s.queue(0)));
    var expected = Inbox.bodies(List.of(committed, undecided));
    // After a restart RocketMQ may ask again about what was decided, and carry out each answer.
    if (Broker.IS_GANTRY) {
      Check.equal(expected, stored, "the queue");
      var asked = Inbox.bodies(after.checks.messages).stream().distinct().toList();
      Check.equal(List.of(Inbox.body(undecided)), asked, "checks");
    } else {
      Check.that(stored.containsAll(expected), stored + " has " + expected);
    }
  }

  public static void retriesAndDeadLettersSurviveARestart(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(3);
    var stored = s.awaitStored(s.queue(0), 3);
    var consumer = s.pull(defaults -> {});
    // This makes it learn the broker's address, which a send-back does not look up.
    consumer.maxOffset(s.queue(0));
    s.awaitOthers();
    long failedMs = System.currentTimeMillis();
    consumer.sendMessageBack(stored.get(0), 5);
    consumer.sendMessageBack(stored.get(1), -1);
    s.restartBroker();

    var retry = Delivery.retries(s, 1).get(0);
    Check.equal(sent.get(0), Inbox.body(retry), "the retry");
    Check.equal(1, retry.getReconsumeTimes(), "its count");
    Delivery.notBefore(failedMs + 5000, retry.getStoreTimestamp(), "the retry");
    // A consumer can fail a message that it pulled before the restart.
    consumer.sendMessageBack(stored.get(2), -1);
    Delivery.linger();
    Check.equal(sent.subList(1, 3), Inbox.bodies(Delivery.deadLetters(s, 2)), "dead letters");
    Delivery.retries(s, 1);
  }

  public static void repeatsAndKeysAreKnownAfterARestart(Scenario s) throws Exception {
    Deduplication.setTopic(s, "10m");
    var message = s.nextMessage();
    message.setKeys("order-1");
    s.awaitOthers();
    var first = s.broker.producer.send(message, s.queue(1));
    s.restartBroker();

    Check.eventually(List.of(Inbox.body(message)), () -> Lookups.withKey(s, "order-1"), "by key");
    var viewed = s.broker.admin.viewMessage(s.topic, first.getOffsetMsgId());
    Check.equal(Inbox.body(message), Inbox.body(viewed), "by offset id");
    Deduplication.expectSame(first, s.broker.producer.send(message, s.queue(0)));
    s.awaitStored(s.queue(0), Deduplication.COPIES - 1);
    s.awaitStored(s.queue(1), 1);
  }
}
