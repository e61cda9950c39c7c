import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByConfig;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Where a group stands, and where a new one starts. */
final class Offsets {
  private Offsets() {}

  public static void aGroupResumesWhereItStopped(Scenario s) throws Exception {
    s.setTopic(2);
    var first = s.push();
    first.inbox.expectExactly(s.send(10));
    first.leave();
    Check.eventually(List.of(5L, 5L), s::committed, "offsets");

    var meanwhile = s.send(6);
    s.push().inbox.expectExactly(meanwhile);
  }

  public static void aCommitMayGoBackwards(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(10);
    s.setGroup(defaults -> {});
    s.commit(s.queue(0), 9);
    Check.equal(List.of(9L), s.committed(), "the first commit");
    s.commit(s.queue(0), 4);
    Check.equal(List.of(4L), s.committed(), "the second commit");
    s.push().inbox.expectExactly(sent.subList(4, 10));
  }

  public static void offsetsByTimeAndAtTheEnds(Scenario s) throws Exception {
    s.setTopic(1);
    var admin = s.broker.admin;
    var queue = s.queue(0);
    Check.equal(0L, admin.maxOffset(queue), "the end of an empty queue");
    for (int i = 0; i < 5; i++) {
      s.send(1);
      Thread.sleep(20);
    }
    var stored = s.awaitStored(queue, 5);
    Check.equal(0L, admin.minOffset(queue), "the start");
    Check.equal(stored.get(0).getStoreTimestamp(), admin.earliestMsgStoreTime(queue), "earliest");
    for (var message : stored) {
      long time = message.getStoreTimestamp();
      long offset = message.getQueueOffset();
      Check.equal(offset, admin.searchOffset(queue, time - 1), "just before a message");
      Check.equal(offset, admin.searchOffset(queue, time), "at a message");
      Check.equal(offset + 1, admin.searchOffset(queue, time + 1), "just after a message");
    }
    Check.equal(0L, admin.searchOffset(queue, 0), "long ago");
  }

  public static void newGroupFromLastReadsAYoungTopicWhole(Scenario s) throws Exception {
    s.setTopic(2);
    var sent = s.send(10);
    s.awaitStored(s.queue(1), 5);
    s.push(Offsets::fromLast).inbox.expectExactly(sent);
  }

  public static void newGroupsOnAnOldTopic(Scenario s) throws Exception {
    var all = new ArrayList<>(List.of(s.useOldTopic()));
    // This group subscribes, and is gone again before it has asked for an offset.
    var noQueues = new AllocateMessageQueueByConfig();
    noQueues.setMessageQueueList(List.of());
    var subscriber = s.push(client -> client.setAllocateMessageQueueStrategy(noQueues));
    s.awaitMember();
    subscriber.leave();
    var sinceSubscription = s.send(3);
    all.addAll(sinceSubscription);

    // Gantry starts from-last at the subscription. RocketMQ starts at 0 while that is in memory.
    s.push(Offsets::fromLast).inbox.expectExactly(Broker.IS_GANTRY ? sinceSubscription : all);
    var fromFirst =
        s.push(
            client -> {
              client.setConsumerGroup(s.group + "-2");
              client.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            });
    fromFirst.inbox.expectExactly(all);
  }

  public static void newGroupFromATimestamp(Scenario s) throws Exception {
    s.setTopic(2);
    var earlier = s.send(6);
    // The client takes whole seconds.
    Thread.sleep(1100);
    var timestamp = UtilAll.timeMillisToHumanString3(System.currentTimeMillis());
    var expected = s.send(6);
    s.awaitStored(s.queue(1), 6);
    var member =
        s.push(
            client -> {
              client.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
              client.setConsumeTimestamp(timestamp);
            });
    // Gantry leaves the choice to the client. RocketMQ overrules it while the topic is in memory.
    if (!Broker.IS_GANTRY) {
      expected.addAll(earlier);
    }
    member.inbox.expectExactly(expected);
  }

  public static void queuesAddedLaterAreReadFromTheirStart(Scenario s) throws Exception {
    s.setTopic(1);
    var first = s.push();
    first.inbox.expectExactly(s.send(2));
    first.leave();
    Check.eventually(List.of(2L), s::committed, "offsets");

    s.setTopic(3);
    var meanwhile = s.send(9);
    s.push().inbox.expectExactly(meanwhile);
  }

  private static void fromLast(DefaultMQPushConsumer consumer) {
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
  }
}
