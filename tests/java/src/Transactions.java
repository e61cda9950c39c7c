import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Half messages, their decisions and check-backs. */
final class Transactions {
  private static final int CHECKS = 15;

  private Transactions() {}

  public static void onlyACommittedMessageIsDelivered(Scenario s) throws Exception {
    s.setTopic(1);
    var member = s.push();
    member.awaitQueues(0);
    var transactor = new Transactor(s, UNKNOW);
    transactor.send(s.nextMessage(), ROLLBACK_MESSAGE);
    var body = "large enough to be compressed ".repeat(300);
    var half = transactor.send(new Message(s.topic, "paid", body.getBytes(UTF_8)), COMMIT_MESSAGE);
    member.inbox.expectExactly(List.of(body));
    var received = member.inbox.messages.get(0);
    Check.equal(half.getMsgId(), received.getTransactionId(), "the transaction's id");
    Check.equal(0L, received.getQueueOffset(), "the offset");
    Check.equal("paid", received.getTags(), "the tag");

    Delivery.linger();
    int checks = transactor.checks.messages.size();
    Delivery.linger();
    Check.equal(checks, transactor.checks.messages.size(), "checks of what is decided");
    member.inbox.expectExactly(List.of(body));
  }

  public static void aCheckDecidesWhatTheProducerLeftOpen(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, ROLLBACK_MESSAGE);
    var abandoned = s.nextMessage();
    abandoned.setKeys("order-7");
    long sentMs = System.currentTimeMillis();
    var half = transactor.send(abandoned, UNKNOW);
    transactor.checks.expectAtLeast(List.of(Inbox.body(abandoned)));
    Delivery.notBefore(sentMs + Delivery.CHECK_PERIOD_MS, transactor.firstCheckMs, "a check");
    var asked = transactor.checks.messages.get(0);
    Check.equal(
        List.of(s.topic, "order-7", half.getMsgId()),
        List.of(asked.getTopic(), asked.getKeys(), asked.getTransactionId()),
        "what a check shows");
    Delivery.linger();

    transactor.answer = COMMIT_MESSAGE;
    var completed = s.nextMessage();
    transactor.send(completed, UNKNOW);
    expectOnly(s, completed);
  }

  public static void anotherProducerOfTheGroupIsAsked(Scenario s) throws Exception {
    s.setTopic(1);
    var gone = new Transactor(s, UNKNOW);
    var message = s.nextMessage();
    gone.send(message, UNKNOW);
    gone.producer.shutdown();
    Delivery.linger();
    s.awaitStored(s.queue(0), 0);
    new Transactor(s, COMMIT_MESSAGE);
    expectOnly(s, message);
  }

  public static void immunityPutsOffTheFirstCheck(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, COMMIT_MESSAGE);
    var message = s.nextMessage();
    MessageAccessor.putProperty(message, "CHECK_IMMUNITY_TIME_IN_SECONDS", "10");
    long sentMs = System.currentTimeMillis();
    transactor.send(message, UNKNOW);
    expectOnly(s, message);
    Delivery.notBefore(sentMs + 10_000, transactor.firstCheckMs, "the first check");
  }

  public static void aCommitRacesACheck(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, COMMIT_MESSAGE);
    var message = s.nextMessage();
    transactor.send(
        message,
        () -> {
          transactor.checks.expectAtLeast(List.of(Inbox.body(message)));
          return COMMIT_MESSAGE;
        });
    Delivery.linger();
    // In Gantry the first decision wins. RocketMQ carries out each.
    s.awaitStored(s.queue(0), Broker.IS_GANTRY ? 1 : 2);
  }

  public static void aCommitAfterARollback(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, UNKNOW);
    var message = s.nextMessage();
    transactor.send(message, ROLLBACK_MESSAGE);
    transactor.end(message, COMMIT_MESSAGE);
    Delivery.linger();
    // In Gantry the first decision wins. RocketMQ carries out each.
    s.awaitStored(s.queue(0), Broker.IS_GANTRY ? 0 : 1);
  }

  public static void checksRunOut(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, UNKNOW);
    var message = s.nextMessage();
    transactor.send(message, UNKNOW);
    Check.eventually(CHECKS, transactor.checks.messages::size, "checks");
    Delivery.linger();
    Check.equal(CHECKS, transactor.checks.messages.size(), "checks");
    s.awaitStored(s.queue(0), 0);
    transactor.end(message, COMMIT_MESSAGE);
    expectOnly(s, message);
  }

  public static void checksWithNobodyToAsk(Scenario s) throws Exception {
    s.setTopic(1);
    var gone = new Transactor(s, UNKNOW);
    gone.send(s.nextMessage(), UNKNOW);
    gone.producer.shutdown();
    Thread.sleep((CHECKS + 3) * Delivery.CHECK_PERIOD_MS);
    new Transactor(s, COMMIT_MESSAGE);
    // Gantry does not count them. RocketMQ does, and has given up by now unless it is busy.
    if (Broker.IS_GANTRY) {
      s.awaitStored(s.queue(0), 1);
    } else {
      Delivery.linger();
      s.note(s.stored(s.queue(0)).size() + " of 1 came");
    }
  }

  public static void aRetryIsNotPreparedAgain(Scenario s) throws Exception {
    s.setTopic(1);
    var attempts = new Attempts(message -> true);
    s.push(
            client -> {
              client.setMaxReconsumeTimes(1);
              client.registerMessageListener(attempts);
            })
        .awaitQueues(0);
    var message = s.nextMessage();
    new Transactor(s, UNKNOW).send(message, COMMIT_MESSAGE);
    attempts.await(Inbox.body(message), 0, 1);
    Delivery.deadLetters(s, 1);
    expectOnly(s, message);
  }

  static void expectOnly(Scenario s, Message message) throws Exception {
    s.awaitStored(s.queue(0), 1);
    Delivery.linger();
    Check.equal(List.of(Inbox.body(message)), Inbox.bodies(s.stored(s.queue(0))), "the queue");
  }
}
