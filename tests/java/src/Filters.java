import java.util.List;
import org.apache.rocketmq.client.consumer.MessageSelector;

/** SQL92 subscriptions. The core's own tests cover the language. */
final class Filters {
  private static final int SUBSCRIPTION_PARSE_FAILED = 23;

  private Filters() {}

  public static void sqlPicksFromTheBacklogAndWhatFollows(Scenario s) throws Exception {
    s.setTopic(1);
    var early = send(s, "paid", "eu", "100");
    send(s, "paid", "eu", "99");
    send(s, "created", "eu", "100");
    var sql = MessageSelector.bySql("TAGS = 'paid' AND region IN ('eu', 'uk') AND amount >= 100");
    var member = s.push(client -> client.subscribe(s.topic, sql));
    member.inbox.expectExactly(List.of(early));
    send(s, "paid", "us", "500");
    send(s, "paid", "eu", "much");
    var late = send(s, "paid", "uk", "500");
    s.send(1);
    Check.eventually(List.of(7L), s::committed, "the offset, past what does not match");
    member.inbox.expectExactly(List.of(early, late));
  }

  public static void sqlAppliesToTimersAndSparesRetries(Scenario s) throws Exception {
    s.setTopic(1);
    var attempts = new Attempts(message -> message.getReconsumeTimes() == 0);
    s.push(
            client -> {
              client.subscribe(s.topic, MessageSelector.bySql("region = 'eu'"));
              client.registerMessageListener(attempts);
            })
        .awaitQueues(0);
    var unwanted = Timers.send(s, "TIMER_DELAY_MS", 500);
    var wanted = Timers.timed(s, "TIMER_DELAY_MS", 1500);
    wanted.putUserProperty("region", "eu");
    s.broker.producer.send(wanted);
    attempts.await(Inbox.body(wanted), 0, 1);
    attempts.await(unwanted);
  }

  public static void badSqlStopsAConsumerFromStarting(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(1);
    var sql = MessageSelector.bySql("amount > 'text'");
    int code = Check.codeOf(() -> s.push(client -> client.subscribe(s.topic, sql)));
    Check.equal(SUBSCRIPTION_PARSE_FAILED, code, "the start");
    s.push(other -> other.setConsumerGroup(s.group + "-2")).inbox.expectExactly(sent);
  }

  private static String send(Scenario s, String tag, String region, String amount)
      throws Exception {
    var message = s.nextMessage();
    message.setTags(tag);
    message.putUserProperty("region", region);
    message.putUserProperty("amount", amount);
    s.broker.producer.send(message);
    return Inbox.body(message);
  }
}
