import java.util.List;
import org.apache.rocketmq.common.constant.PermName;

/** Scenarios whose broker is killed and started again under them. They have one to themselves. */
final class Restarts {
  private Restarts() {}

  public static void clientsCarryOnAcrossARestart(Scenario s) throws Exception {
    s.setTopic(2);
    var member = s.push();
    member.inbox.expectExactly(s.send(10));
    var unread = s.send(10);
    s.restartBroker();

    long start = System.nanoTime();
    var result = s.broker.producer.send(s.nextMessage(), s.queue(0));
    Check.equal(10L, result.getQueueOffset(), "the first offset after the restart");
    unread.addAll(s.send(10));
    member.inbox.expectAtLeast(unread);
    s.note("the consumer was back after %.1f s".formatted(Check.secondsSince(start)));
  }

  public static void settingsAndOffsetsSurviveARestart(Scenario s) throws Exception {
    s.setTopic(3);
    var sent = s.send(9);
    s.setGroup(config -> config.setRetryMaxTimes(5));
    for (var queue : s.queues()) {
      s.commit(queue, queue.getQueueId() + 1);
    }
    s.setTopic(3, PermName.PERM_READ);
    s.restartBroker();

    Check.equal(List.of(3, 3, PermName.PERM_READ), s.route(), "route");
    var stored = s.broker.admin.examineSubscriptionGroupConfig(s.broker.address, s.group);
    Check.equal(5, stored.getRetryMaxTimes(), "retries");
    Check.equal(List.of(1L, 2L, 3L), s.committed(), "offsets");
    s.push().inbox.expectExactly(List.of(sent.get(3), sent.get(6), sent.get(7)));
  }
}
