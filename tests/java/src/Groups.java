import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Push consumers, alone and in groups. */
final class Groups {
  private Groups() {}

  public static void eachGroupGetsTheBacklogAndWhatFollows(Scenario s) throws Exception {
    s.setTopic(4);
    var sent = s.send(200);
    var first = s.push();
    var second = s.push(other -> other.setConsumerGroup(s.group + "-2"));
    first.inbox.expectExactly(sent);
    sent.addAll(s.send(40));
    first.inbox.expectExactly(sent);
    second.inbox.expectExactly(sent);
  }

  public static void membersShareQueuesAsTheyJoinAndLeave(Scenario s) throws Exception {
    s.setTopic(4);
    var tap = new Wiretap();
    var first = s.push(tap, defaults -> {});
    first.awaitQueues(0, 1, 2, 3);
    first.inbox.expectExactly(s.send(8));

    // Clients also rebalance every 20 s, so it takes the notices to show that they were told.
    int beforeJoin = tap.membershipNotices.get();
    var second = s.push();
    first.awaitQueues(0, 1);
    second.awaitQueues(2, 3);
    Check.that(tap.membershipNotices.get() > beforeJoin, "the first is told of the second");
    var shared = s.send(4);
    first.inbox.expectAtLeast(shared.subList(0, 2));
    second.inbox.expectAtLeast(shared.subList(2, 4));
    Check.equal(shared.subList(2, 4), first.inbox.missing(shared), "what the first did not get");
    Check.equal(shared.subList(0, 2), second.inbox.missing(shared), "what the second did not get");

    int beforeLeave = tap.membershipNotices.get();
    second.leave();
    first.inbox.expectAtLeast(s.send(8));
    Check.that(tap.membershipNotices.get() > beforeLeave, "the first is told that it is alone");
  }

  public static void broadcastReachesEveryMember(Scenario s) throws Exception {
    s.setTopic(2);
    var sent = s.send(6);
    Scenario.Settings<DefaultMQPushConsumer> broadcast =
        client -> {
          client.setMessageModel(Release.BROADCASTING);
          client.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        };
    var members = List.of(s.push(broadcast), s.push(broadcast));
    sent.addAll(s.send(6));
    for (var member : members) {
      member.inbox.expectExactly(sent);
    }
  }

  public static void aQueueIsLockedByOneMemberOfAGroup(Scenario s) throws Exception {
    s.setTopic(2);
    var holder = s.push().rebalancer();
    var rival = s.push().rebalancer();
    var stranger = s.push(other -> other.setConsumerGroup(s.group + "-2")).rebalancer();
    var queue = s.queue(0);
    Check.that(holder.lock(queue), "a free queue is granted");
    Check.that(holder.lock(queue), "its holder renews the lock");
    Check.that(!rival.lock(queue), "another member is refused");
    Check.that(rival.lock(s.queue(1)), "another queue is granted");
    Check.that(stranger.lock(queue), "another group is granted");
    rival.unlock(queue, false);
    Check.that(!rival.lock(queue), "only its holder can release a lock");
    holder.unlock(queue, false);
    Check.that(rival.lock(queue), "a released queue is granted");
  }

  public static void orderHoldsWhileAQueueChangesHands(Scenario s) throws Exception {
    s.setTopic(2);
    var handled = new Inbox();
    MessageListenerOrderly listener =
        (messages, context) -> {
          handled.messages.addAll(messages);
          return ConsumeOrderlyStatus.SUCCESS;
        };
    var sent = s.send(100);
    var first = s.push(client -> client.registerMessageListener(listener));
    handled.expectAtLeast(sent);
    var second = s.push(client -> client.registerMessageListener(listener));
    sent.addAll(s.send(100));
    first.awaitQueues(0);
    second.awaitQueues(1);
    sent.addAll(s.send(100));
    first.leave();
    sent.addAll(s.send(100));
    handled.expectAtLeast(sent);

    // A new owner may repeat what its predecessor had not committed, but may never run ahead.
    for (var queue : s.queues()) {
      int id = queue.getQueueId();
      var here = handled.messages.stream().filter(message -> message.getQueueId() == id);
      Check.equal(
          IntStream.range(0, 200).mapToObj(i -> sent.get(2 * i + id)).toList(),
          here.map(Inbox::body).distinct().toList(),
          "the order in queue " + id);
    }
  }

  public static void consumerStartedBeforeItsTopic(Scenario s) throws Exception {
    var tap = new Wiretap();
    var member = s.push(tap, defaults -> {});
    Thread.sleep(2000);
    var message = s.nextMessage();
    long start = System.nanoTime();
    s.broker.producer.send(message);
    member.inbox.expectExactly(List.of(Inbox.body(message)));
    s.note("the first message took %.1f s".formatted(Check.secondsSince(start)));

    // Gantry prompts the client until its 30 s timer has surely fetched the route. RocketMQ leaves
    // it to the rebalance timer.
    if (Broker.IS_GANTRY) {
      Check.eventually(true, () -> tap.lastNoticeNanos - start > 30e9, "a notice after 30 s");
    }
  }
}
