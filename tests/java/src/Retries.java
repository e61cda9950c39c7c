import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Messages that their consumer fails. */
final class Retries {
  private Retries() {}

  public static void aFailingMessageBacksOffAndBecomesADeadLetter(Scenario s) throws Exception {
    s.setTopic(1);
    var body = "large enough to be compressed ".repeat(300);
    var poison = new Message(s.topic, "paid", "order-7", 42, body.getBytes(UTF_8), true);
    poison.putUserProperty("region", "eu");
    var receipt = s.broker.producer.send(poison);
    var sound = s.send(1).get(0);
    var attempts = new Attempts(message -> Inbox.body(message).equals(body));
    s.push(
        client -> {
          client.setMaxReconsumeTimes(2);
          client.registerMessageListener(attempts);
        });
    var bystander = s.push(other -> other.setConsumerGroup(s.group + "-2"));

    var tries = attempts.await(body, 0, 1, 2);
    Delivery.notBefore(tries.get(0).atMs() + 3000, tries.get(1).atMs(), "the first retry");
    Delivery.notBefore(tries.get(1).atMs() + 4000, tries.get(2).atMs(), "the second retry");
    var retried = tries.get(2).message();
    Check.equal(s.topic, retried.getTopic(), "the topic that the listener sees");
    var dead = Delivery.deadLetters(s, 1).get(0);
    Check.equal(3, dead.getReconsumeTimes(), "the dead letter's count");
    Check.equal(s.topic, dead.getProperty("RETRY_TOPIC"), "the dead letter's topic");
    for (var copy : List.of(retried, dead)) {
      Check.equal(
          List.of(body, "paid", "order-7", 42, "eu", receipt.getMsgId()),
          List.of(
              Inbox.body(copy),
              copy.getTags(),
              copy.getKeys(),
              copy.getFlag(),
              copy.getUserProperty("region"),
              copy.getMsgId()),
          "what a copy keeps");
      Check.equal(tries.get(0).message().getBornTimestamp(), copy.getBornTimestamp(), "born time");
      Check.that(copy.getProperty("ORIGIN_MESSAGE_ID") != null, "a copy names its original");
    }

    Delivery.linger();
    attempts.await(body, 0, 1, 2);
    attempts.await(sound, 0);
    bystander.inbox.expectExactly(List.of(body, sound));
    Check.eventually(List.of(2L), s::committed, "the group's offset");
  }

  public static void aListenerChoosesTheDelayOrGivesUp(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(2);
    var attempts =
        new Attempts(
            message -> message.getReconsumeTimes() == 0,
            message -> message.getQueueOffset() == 0 ? -1 : 5);
    s.push(client -> client.registerMessageListener(attempts));
    var tries = attempts.await(sent.get(1), 0, 1);
    Delivery.notBefore(tries.get(0).atMs() + 5000, tries.get(1).atMs(), "a retry at level 5");
    Check.equal(sent.subList(0, 1), Inbox.bodies(Delivery.deadLetters(s, 1)), "dead letters");
    attempts.await(sent.get(0), 0);
  }

  public static void theFirstRetryOfANewGroup(Scenario s) throws Exception {
    s.setTopic(1);
    var body = s.send(1).get(0);
    var attempts = new Attempts(message -> message.getReconsumeTimes() == 0);
    s.push(
        client -> {
          // With RocketMQ, only a refresh of routes tells a new group of its retry topic.
          if (Broker.IS_GANTRY) {
            client.setPollNameServerInterval(Integer.MAX_VALUE);
          }
          client.registerMessageListener(attempts);
        });
    var tries = attempts.await(body, 0, 1);
    s.note("a 3 s retry took %.1f s".formatted((tries.get(1).atMs() - tries.get(0).atMs()) / 1e3));
  }

  public static void anOrderedConsumerGivesUpAndMovesOn(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(3);
    var handled = new CopyOnWriteArrayList<String>();
    MessageListenerOrderly listener =
        (messages, context) -> {
          var body = Inbox.body(messages.get(0));
          handled.add(body);
          return body.equals(sent.get(1))
              ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT
              : ConsumeOrderlyStatus.SUCCESS;
        };
    s.push(
        client -> {
          client.setMaxReconsumeTimes(2);
          client.registerMessageListener(listener);
        });
    Check.equal(sent.subList(1, 2), Inbox.bodies(Delivery.deadLetters(s, 1)), "dead letters");
    Delivery.linger();
    var expected = List.of(sent.get(0), sent.get(1), sent.get(1), sent.get(1), sent.get(2));
    Check.eventually(expected, () -> handled, "what the listener was handed");
  }

  /** Clients do this when a send-back fails. */
  public static void aPlainSendToTheRetryTopicIsARetryOrADeadLetter(Scenario s) throws Exception {
    s.setTopic(1);
    var attempts = Attempts.succeeding();
    s.push(client -> client.registerMessageListener(attempts));
    s.awaitRoute("%RETRY%" + s.group);
    long sentMs = System.currentTimeMillis();
    var retry = sendAsRetry(s, 2, 3);
    var spent = sendAsRetry(s, 4, 3);

    var attempt = attempts.await(retry, 2).get(0);
    Delivery.notBefore(sentMs + 3000, attempt.atMs(), "a retry at level 3");
    Check.equal(s.topic, attempt.message().getTopic(), "the topic that the listener sees");
    Check.equal(List.of(spent), Inbox.bodies(Delivery.deadLetters(s, 1)), "dead letters");
    attempts.await(spent);
  }

  public static void aGroupWithoutRetryQueues(Scenario s) throws Exception {
    s.setTopic(1);
    s.setGroup(config -> config.setRetryQueueNums(0));
    var sent = s.send(1);
    var attempts = new Attempts(message -> true);
    s.push(client -> client.registerMessageListener(attempts));
    Check.eventually(List.of(1L), s::committed, "the group's offset");
    Delivery.linger();
    attempts.await(sent.get(0), 0);
    // Gantry keeps the message as a dead letter. RocketMQ drops it.
    if (Broker.IS_GANTRY) {
      Check.equal(sent, Inbox.bodies(Delivery.deadLetters(s, 1)), "dead letters");
    } else {
      int code = Check.codeOf(() -> s.broker.admin.examineTopicRouteInfo("%DLQ%" + s.group));
      Check.equal(Check.TOPIC_NOT_EXIST, code, "the route of the dead letters");
    }
  }

  private static String sendAsRetry(Scenario s, int retries, int limit) throws Exception {
    var message = s.nextMessage();
    message.setTopic("%RETRY%" + s.group);
    message.setDelayTimeLevel(3);
    MessageAccessor.putProperty(message, "RETRY_TOPIC", s.topic);
    MessageAccessor.setReconsumeTime(message, String.valueOf(retries));
    MessageAccessor.setMaxReconsumeTimes(message, String.valueOf(limit));
    s.broker.producer.send(message);
    return Inbox.body(message);
  }
}
