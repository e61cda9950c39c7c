import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;

/** Moving a group with mqadmin, whatever its members are doing. */
final class Resets {
  private Resets() {}

  public static void anOfflineGroupIsReset(Scenario s) throws Exception {
    s.setTopic(2);
    s.setGroup(defaults -> {});
    s.send(4);
    Thread.sleep(20);
    long between = System.currentTimeMillis();
    var later = s.send(4);
    Mqadmin.expect(s, "skipAccumulatedMessage -g $G -t $T", "broker-a 0 4");
    Check.equal(List.of(4L, 4L), s.committed(), "offsets at the end");
    if (Release.IS_5) {
      Mqadmin.expect(s, "resetOffsetByTime -g $G -t $T -s now -b $B -q 1 -o 3");
      Check.equal(List.of(4L, 3L), s.committed(), "offsets with one queue moved");
    }
    Mqadmin.expect(s, "resetOffsetByTime -g $G -t $T -s " + between, "broker-a 1 2");
    Mqadmin.expect(s, "resetOffsetByTime -g $G -t $T -s now -f false", "broker-a 1 2");
    Mqadmin.expectFailure(s, "resetOffsetByTime -g nobody -t $T -s now", "does not exist");
    s.push().inbox.expectExactly(later);
  }

  public static void anOnlineGroupIsReset(Scenario s) throws Exception {
    s.setTopic(2);
    var member = s.push();
    var sent = s.send(6);
    member.inbox.expectExactly(sent);
    Tooling.awaitCommitted(s, member, List.of(3L, 3L));
    member.inbox.messages.clear();
    Mqadmin.expect(s, "resetOffsetByTime -g $G -t $T -s 1", "broker-a 0 0");
    long start = System.nanoTime();
    member.inbox.expectExactly(sent);
    s.note("read again after %.1f s".formatted(Check.secondsSince(start)));
    Tooling.awaitCommitted(s, member, List.of(3L, 3L));
  }

  /** Its buffer is full, so it makes no pull that could be told of the reset. */
  public static void aStuckMemberSkipsItsBacklog(Scenario s) throws Exception {
    s.setTopic(1);
    var backlog = s.send(100);
    var release = new CountDownLatch(1);
    var stuck = new CountDownLatch(1);
    var got = new Inbox();
    MessageListenerConcurrently listener =
        (messages, context) -> {
          if (backlog.contains(Inbox.body(messages.get(0)))) {
            stuck.countDown();
            Check.unchecked(() -> release.await(Check.PATIENCE_MS, TimeUnit.MILLISECONDS));
          }
          got.messages.addAll(messages);
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    var member =
        s.push(
            consumer -> {
              consumer.setPullThresholdForQueue(10);
              consumer.registerMessageListener(listener);
            });
    s.atEnd(release::countDown);
    stuck.await();
    var buffer = member.rebalancer().getProcessQueueTable().get(s.queue(0));
    Mqadmin.expect(s, "skipAccumulatedMessage -g $G -t $T", "broker-a 0 100");
    member.consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
    Thread.sleep(200);
    Check.equal(List.of(100L), s.committed(), "the offset after the member's stale commit");
    Check.eventually(true, buffer::isDropped, "the member has dropped its buffer");
    release.countDown();
    got.expectAtLeast(s.send(1));
    Check.that(!got.missing(List.of(backlog.get(99))).isEmpty(), "the backlog was skipped");
  }

  public static void aBroadcastingMemberIsReset(Scenario s) throws Exception {
    s.setTopic(1);
    var member =
        s.push(
            consumer -> {
              consumer.setMessageModel(Release.BROADCASTING);
              // It takes its queue again at the offset that it last saved.
              consumer.setPersistConsumerOffsetInterval(10);
            });
    member.awaitQueues(0);
    var sent = new ArrayList<>(s.send(3));
    member.inbox.expectAtLeast(sent);
    member.inbox.messages.clear();
    var buffer = member.rebalancer().getProcessQueueTable().get(s.queue(0));
    Mqadmin.expect(s, "resetOffsetByTime -g $G -t $T -s 1", "broker-a 0 0");
    Check.eventually(true, buffer::isDropped, "the member has been told");
    // Release 4 does not save the offset that it is told, and goes on from its old one.
    if (Release.IS_5) {
      member.inbox.expectExactly(sent);
    }
  }
}
