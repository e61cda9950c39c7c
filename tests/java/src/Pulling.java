import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;

/** Pulls that the application makes itself, long polls, and the tag filter. */
final class Pulling {
  private Pulling() {}

  public static void pullsSayWhereToGoOn(Scenario s) throws Exception {
    s.setTopic(2);
    var sent = s.send(10);
    s.awaitStored(s.queue(0), 5);
    var reader = s.broker.reader;

    var page = reader.pull(s.queue(0), "*", 1, 3);
    expect(page, PullStatus.FOUND, 4, 5);
    var bodies = List.of(sent.get(2), sent.get(4), sent.get(6));
    Check.equal(bodies, Inbox.bodies(page.getMsgFoundList()), "bodies");
    expect(reader.pull(s.queue(0), "*", 5, 32), PullStatus.NO_NEW_MSG, 5, 5);
    expect(reader.pull(s.queue(0), "*", 99, 32), PullStatus.OFFSET_ILLEGAL, 5, 5);
    expect(reader.pull(s.queue(0), "absent", 0, 32), PullStatus.NO_MATCHED_MSG, 5, 5);
  }

  public static void longPollIsWokenByAMatchingSend(Scenario s) throws Exception {
    s.setTopic(1);
    // The hold outlasts our patience, so only a wake-up can end it in time.
    var consumer =
        s.pull(
            patient -> {
              patient.setBrokerSuspendMaxTimeMillis(2L * Check.PATIENCE_MS);
              patient.setConsumerTimeoutMillisWhenSuspend(3L * Check.PATIENCE_MS);
            });
    var poll = inBackground(() -> consumer.pullBlockIfNotFound(s.queue(0), "paid", 0, 32));
    Thread.sleep(2000);
    Check.that(!poll.isDone(), "a pull of an empty queue is held");

    var body = s.sendTagged("paid");
    var result = poll.get(Check.PATIENCE_MS, TimeUnit.MILLISECONDS);
    expect(result, PullStatus.FOUND, 1, 1);
    Check.equal(List.of(body), Inbox.bodies(result.getMsgFoundList()), "bodies");
  }

  public static void longPollEndsEmptyAfterItsTime(Scenario s) throws Exception {
    s.setTopic(1);
    var consumer = s.pull(brief -> brief.setBrokerSuspendMaxTimeMillis(2000));
    long start = System.nanoTime();
    expect(consumer.pullBlockIfNotFound(s.queue(0), "*", 0, 32), PullStatus.NO_NEW_MSG, 0, 0);
    Check.that(Check.secondsSince(start) > 1.9, "the pull was held for its 2 s");
  }

  public static void brokerFiltersByTag(Scenario s) throws Exception {
    s.setTopic(1);
    var wanted = new ArrayList<String>();
    for (int i = 0; i < 5; i++) {
      wanted.add(s.sendTagged("paid"));
      s.sendTagged("Paid");
      wanted.add(s.sendTagged("已发货"));
      s.send(1);
    }
    s.awaitStored(s.queue(0), 20);
    var expression = " paid ||已发货";

    // The client filters once more. Had the broker not, fewer than ten would be left of ten.
    var page = s.broker.reader.pull(s.queue(0), expression, 0, 10);
    Check.equal(wanted, Inbox.bodies(page.getMsgFoundList()), "pulled bodies");

    var member = s.push(client -> client.subscribe(s.topic, expression));
    member.inbox.expectExactly(wanted);
    Check.eventually(List.of(20L), s::committed, "the offset, past what was filtered out");
  }

  public static void tagsWithOneHashDiffer(Scenario s) throws Exception {
    s.setTopic(1);
    s.sendTagged("Aa");
    s.awaitStored(s.queue(0), 1);
    // Gantry compares a tag's text. RocketMQ compares its hash and leaves the rest to the client.
    var status = Broker.IS_GANTRY ? PullStatus.NO_MATCHED_MSG : PullStatus.FOUND;
    expect(s.broker.reader.pull(s.queue(0), "BB", 0, 32), status, 1, 1);
  }

  public static void litePullBySubscription(Scenario s) throws Exception {
    s.setTopic(4);
    var sent = s.send(20);
    var consumer = s.litePull();
    consumer.subscribe(s.topic, "*");
    consumer.start();
    Check.equal(sent, poll(consumer, 20).stream().sorted().toList(), "the backlog");
    var live = s.send(4);
    Check.equal(live, poll(consumer, 4).stream().sorted().toList(), "those sent meanwhile");
    consumer.commitSync();
    Check.eventually(List.of(6L, 6L, 6L, 6L), s::committed, "offsets");
  }

  public static void litePullByAssignmentSeeks(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(10);
    s.awaitStored(s.queue(0), 10);
    var consumer = s.litePull();
    consumer.start();
    consumer.assign(s.queues());
    Check.equal(sent, poll(consumer, 10), "from the start");
    consumer.seek(s.queue(0), 7);
    Check.equal(sent.subList(7, 10), poll(consumer, 3), "from offset 7");
    consumer.seekToBegin(s.queue(0));
    Check.equal(sent, poll(consumer, 10), "from the start again");
  }

  private static void expect(PullResult result, PullStatus status, long next, long max) {
    Check.equal(
        List.of(status, next, 0L, max),
        List.of(
            result.getPullStatus(),
            result.getNextBeginOffset(),
            result.getMinOffset(),
            result.getMaxOffset()),
        "status and the next, lowest and highest offset");
  }

  private static List<String> poll(DefaultLitePullConsumer consumer, int count) {
    var bodies = new ArrayList<String>();
    while (bodies.size() < count) {
      var messages = consumer.poll(Check.PATIENCE_MS);
      Check.that(!messages.isEmpty(), "more comes after " + bodies);
      bodies.addAll(Inbox.bodies(messages));
    }
    return bodies;
  }

  private static <T> FutureTask<T> inBackground(Callable<T> work) {
    var task = new FutureTask<>(work);
    new Thread(task).start();
    return task;
  }
}
