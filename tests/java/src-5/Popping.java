import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Pop, and queues that the broker assigns. */
final class Popping {
  private Popping() {}

  public static void theBrokerAssignsQueuesToPull(Scenario s) throws Exception {
    s.setTopic(4);
    var first = s.push(Popping::byBroker);
    first.awaitQueues(0, 1, 2, 3);
    var second = s.push(Popping::byBroker);
    first.awaitQueues(0, 1);
    second.awaitQueues(2, 3);
    var sent = s.send(4);
    first.inbox.expectExactly(sent.subList(0, 2));
    second.inbox.expectExactly(sent.subList(2, 4));
    second.leave();
    first.inbox.expectAtLeast(s.send(4));
  }

  public static void moreConsumersThanQueuesAllPop(Scenario s) throws Exception {
    setPopTopic(s, 1);
    var members = new ArrayList<Member>();
    for (int i = 0; i < 3; i++) {
      members.add(s.push(Popping::byBroker));
    }
    var sent = new ArrayList<String>();
    Check.eventually(
        true,
        () -> {
          sent.addAll(s.send(3));
          return members.stream().noneMatch(member -> member.inbox.messages.isEmpty());
        },
        "whether each member gets messages");
    Check.eventually(
        sent,
        () ->
            members.stream()
                .flatMap(member -> Inbox.bodies(member.inbox.messages).stream())
                .sorted()
                .toList(),
        "what the group got");
    Check.eventually(List.of((long) sent.size()), s::committed, "the group's offset");
  }

  public static void aPushConsumerPopsAgainWhatItFailed(Scenario s) throws Exception {
    setPopTopic(s, 2);
    var attempts =
        new Attempts(message -> message.getQueueId() == 0 && message.getReconsumeTimes() == 0);
    s.push(
        client -> {
          byBroker(client);
          client.registerMessageListener(attempts);
        });
    var sent = s.send(2);
    var tries = attempts.await(sent.get(0), 0, 1);
    Delivery.notBefore(tries.get(0).atMs() + 10_000, tries.get(1).atMs(), "the retry");
    Check.equal(s.topic, tries.get(1).message().getTopic(), "the topic that the listener sees");
    attempts.await(sent.get(1), 0);
  }

  public static void onlyWhatIsNotAcknowledgedReturns(Scenario s) throws Exception {
    setPopTopic(s, 1);
    var sent = s.send(12);
    s.awaitStored(s.queue(0), 12);
    var popper = new Popper(s);
    long poppedMs = System.currentTimeMillis();
    var popped = popper.take(12, 8000);
    Check.equal(sent, Inbox.bodies(popped), "the first delivery");
    popper.ack(popped.get(1));
    popper.ackAll(List.of(0, 3, 4, 5, 6, 7, 8, 10, 11).stream().map(popped::get).toList());

    var again = new ArrayList<>(popper.take(1, 5000));
    Delivery.notBefore(poppedMs + 8000, System.currentTimeMillis(), "a second delivery");
    popper.ack(again.get(0));
    again.addAll(popper.take(1, 5000));
    popper.ack(again.get(1));
    Check.equal(Set.of(sent.get(2), sent.get(9)), Set.copyOf(Inbox.bodies(again)), "what returns");
    Check.equal(
        List.of(1, 1), again.stream().map(MessageExt::getReconsumeTimes).toList(), "counts");
    popper.expectNothing();
  }

  public static void invisibleTimeIsShortenedAndExtended(Scenario s) throws Exception {
    setPopTopic(s, 1);
    var sent = s.send(3);
    var popper = new Popper(s);
    var extended = popper.take(1, 5000).get(0);
    popper.hide(extended, Popper.HOUR_MS);
    var others = popper.take(2, Popper.HOUR_MS);
    popper.hide(others.get(1), 5000);
    popper.ack(others.get(1));
    long changedMs = System.currentTimeMillis();
    popper.hide(others.get(0), 3000);

    Check.equal(sent.subList(1, 2), Inbox.bodies(popper.take(1, Popper.HOUR_MS)), "what returns");
    Delivery.notBefore(changedMs + 3000, System.currentTimeMillis(), "its return");
    popper.expectNothing();
  }

  public static void aPopFiltersAndCoversEveryQueue(Scenario s) throws Exception {
    setPopTopic(s, 4);
    s.send(8);
    var wanted = new ArrayList<String>();
    for (var queue : s.queues()) {
      var message = s.nextMessage();
      message.setTags("paid");
      s.broker.producer.send(message, queue);
      wanted.add(Inbox.body(message));
    }
    var popper = new Popper(s);
    popper.tags = "paid";
    var popped = popper.take(4, 8000);
    Check.equal(wanted, Inbox.bodies(popped).stream().sorted().toList(), "what was popped");
    popper.ackAll(popped);
    popper.expectNothing();
  }

  /** The push consumer's ordered pop never calls its listener, so this uses the calls beneath. */
  public static void anOrderedPopHoldsItsQueueBack(Scenario s) throws Exception {
    setPopTopic(s, 1);
    var sent = s.send(4);
    s.awaitStored(s.queue(0), 4);
    var popper = new Popper(s);
    popper.isOrdered = true;
    long poppedMs = System.currentTimeMillis();
    Check.equal(sent.subList(0, 2), Inbox.bodies(popper.take(2, 3000)), "the first pop");

    var again = popper.take(2, Popper.HOUR_MS);
    Delivery.notBefore(poppedMs + 3000, System.currentTimeMillis(), "the second pop");
    Check.equal(sent.subList(0, 2), Inbox.bodies(again), "the second pop");
    var counts = again.stream().map(MessageExt::getReconsumeTimes).collect(Collectors.toSet());
    Check.equal(Set.of(1), counts, "counts");
    popper.ack(again.get(0));
    Check.equal(List.of(), popper.pop(2, Popper.HOUR_MS), "a pop while one is out");
    popper.ack(again.get(1));
    Check.equal(sent.subList(2, 4), Inbox.bodies(popper.take(2, Popper.HOUR_MS)), "the rest");
  }

  public static void aMessageIsPoppedTooOften(Scenario s) throws Exception {
    setPopTopic(s, 1);
    s.setGroup(config -> config.setRetryMaxTimes(1));
    var sent = s.send(1);
    var popper = new Popper(s);
    Check.equal(0, popper.take(1, 1000).get(0).getReconsumeTimes(), "the first count");
    Check.equal(1, popper.take(1, 1000).get(0).getReconsumeTimes(), "the second count");
    // Gantry holds a pop to the group's limit. RocketMQ goes on for ever.
    if (Broker.IS_GANTRY) {
      popper.expectNothing();
      var dead = Delivery.deadLetters(s, 1).get(0);
      Check.equal(sent.get(0), Inbox.body(dead), "the dead letter");
      Check.equal(s.topic, dead.getProperty("RETRY_TOPIC"), "its topic");
      Check.that(dead.getProperty("DEAD_LETTER_REASON") != null, "it has its reason");
    } else {
      Check.equal(2, popper.take(1, 1000).get(0).getReconsumeTimes(), "the third count");
    }
  }

  static void setPopTopic(Scenario s, int queues) throws Exception {
    s.setTopic(queues);
    s.setGroup(defaults -> {});
    s.broker.admin.setMessageRequestMode(
        s.broker.address, s.topic, s.group, MessageRequestMode.POP, 0, Check.PATIENCE_MS);
  }

  static void byBroker(DefaultMQPushConsumer client) {
    client.setClientRebalance(false);
  }
}
