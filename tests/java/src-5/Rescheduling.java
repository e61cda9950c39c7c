import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.GroupRetryPolicyType;

/** Recalled timers, and a group's own times between retries. */
final class Rescheduling {
  private static final int ILLEGAL_OPERATION = 604;

  private Rescheduling() {}

  public static void aRecalledTimerNeverFires(Scenario s) throws Exception {
    s.setTopic(1);
    var recalled = s.broker.producer.send(Timers.timed(s, "TIMER_DELAY_SEC", 10));
    var id = s.broker.producer.recallMessage(s.topic, recalled.getRecallHandle());
    Check.equal(recalled.getMsgId(), id, "the id of what was recalled");
    var kept = Timers.timed(s, "TIMER_DELAY_SEC", 10);
    var handle = s.broker.producer.send(kept).getRecallHandle();
    Transactions.expectOnly(s, kept);

    int code = Check.codeOf(() -> s.broker.producer.recallMessage(s.topic, handle));
    Check.equal(ILLEGAL_OPERATION, code, "a recall that comes too late");
    Check.equal(null, s.broker.producer.send(s.nextMessage()).getRecallHandle(), "with no timer");
  }

  public static void aGroupHasItsOwnRetryPolicy(Scenario s) throws Exception {
    s.setTopic(1);
    s.setGroup(
        config -> {
          // RocketMQ's policies begin at the third entry, as its levels do.
          var times = new CustomizedRetryPolicy(new long[] {7000, 7000, 7000});
          config.getGroupRetryPolicy().setType(GroupRetryPolicyType.CUSTOMIZED);
          config.getGroupRetryPolicy().setCustomizedRetryPolicy(times);
        });
    var sent = s.send(1);
    var attempts = new Attempts(message -> message.getReconsumeTimes() == 0);
    s.push(client -> client.registerMessageListener(attempts));
    var tries = attempts.await(sent.get(0), 0, 1);
    long waitedMs = tries.get(1).message().getStoreTimestamp() - tries.get(0).atMs();
    // RocketMQ applies the policy only to its gRPC clients.
    Check.equal(Broker.IS_GANTRY, waitedMs >= 7000, "whether " + waitedMs + " ms is the policy's");
    Check.equal(sent, Inbox.bodies(Delivery.retries(s, 1)), "retries");
  }
}
