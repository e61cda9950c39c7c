import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Finding a message by key, by id and by time, and finding its trace. */
final class Lookups {
  private static final int NO_MESSAGE = 208;

  private Lookups() {}

  public static void byKey(Scenario s) throws Exception {
    s.setTopic(2);
    var first = send(s, s.nextMessage(), "order-1 customer-9");
    var second = send(s, s.nextMessage(), "order-2 customer-9");
    var elsewhere = s.nextMessage();
    elsewhere.setTopic(s.topic + "-other");
    send(s, elsewhere, "order-1");
    // These two have one hash in Java.
    var colliding = send(s, s.nextMessage(), "Aa");
    var last = send(s, s.nextMessage(), "BB");

    Check.eventually(List.of(last), () -> withKey(s, "BB"), "the last key");
    Check.equal(List.of(colliding), withKey(s, "Aa"), "a key with another's hash");
    Check.equal(List.of(first), withKey(s, "order-1"), "a message's first key");
    Check.equal(List.of(first, second), withKey(s, "customer-9"), "a shared key");
    Check.equal(List.of(), withKey(s, "order"), "part of a key");
    Check.equal(1, query(s, s.topic, "customer-9", 1, 0, Long.MAX_VALUE).size(), "at most one");
  }

  public static void byTime(Scenario s) throws Exception {
    s.setTopic(1);
    var earlier = send(s, s.nextMessage(), "order-1");
    // RocketMQ's index has whole seconds.
    Thread.sleep(2000);
    long between = System.currentTimeMillis();
    Thread.sleep(2000);
    var later = send(s, s.nextMessage(), "order-1");
    Check.eventually(List.of(earlier, later), () -> withKey(s, "order-1"), "at any time");

    var before = query(s, s.topic, "order-1", 32, 0, between);
    Check.equal(List.of(earlier), Inbox.bodies(before), "before");
    var after = query(s, s.topic, "order-1", 32, between, Long.MAX_VALUE);
    Check.equal(List.of(later), Inbox.bodies(after), "after");
    Check.equal(1L, s.broker.admin.searchOffset(s.queue(0), between), "the offset at that time");
  }

  public static void byEitherId(Scenario s) throws Exception {
    s.setTopic(1);
    var single = s.nextMessage();
    var receipt = s.broker.producer.send(single);
    var batch = List.of(s.nextMessage(), s.nextMessage());
    var ofBatch = s.broker.producer.send(batch);
    send(s, s.nextMessage(), "last");
    Check.eventually(1, () -> withKey(s, "last").size(), "the last message is indexed");

    for (var id : List.of(receipt.getMsgId(), receipt.getOffsetMsgId())) {
      Check.equal(Inbox.body(single), withId(s, id), "the message with id " + id);
    }
    for (var ids : List.of(ofBatch.getMsgId(), ofBatch.getOffsetMsgId())) {
      Check.equal(Inbox.body(batch.get(1)), withId(s, ids.split(",")[1]), "an item of " + ids);
    }
  }

  public static void aPendingTimerIsFound(Scenario s) throws Exception {
    s.setTopic(1);
    var pending = Timers.timed(s, "TIMER_DELAY_SEC", 3600);
    pending.setKeys("pending");
    var receipt = s.broker.producer.send(pending);
    var fired = send(s, Timers.timed(s, "TIMER_DELAY_SEC", 1), "fired");
    s.awaitStored(s.queue(0), 1);
    Check.eventually(List.of(fired), () -> withKey(s, "fired"), "a timer that has fired");

    Check.equal(Inbox.body(pending), withId(s, receipt.getOffsetMsgId()), "by offset id");
    // RocketMQ indexes a timer under its topic only when it fires.
    if (Broker.IS_GANTRY) {
      Check.equal(List.of(Inbox.body(pending)), withKey(s, "pending"), "by key");
      Check.equal(Inbox.body(pending), withId(s, receipt.getMsgId()), "by unique id");
    } else {
      Check.equal(List.of(), withKey(s, "pending"), "by key");
    }
  }

  public static void aHalfMessageIsFoundOnceCommitted(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, UNKNOW);
    var message = s.nextMessage();
    message.setKeys("order-1");
    transactor.send(message, UNKNOW);
    transactor.checks.expectAtLeast(List.of(Inbox.body(message)));
    Check.equal(List.of(), withKey(s, "order-1"), "while undecided");
    transactor.answer = COMMIT_MESSAGE;
    Check.eventually(List.of(Inbox.body(message)), () -> withKey(s, "order-1"), "once committed");
  }

  public static void aTraceShowsTheSendAndTheDelivery(Scenario s) throws Exception {
    s.setTopic(1);
    var producer = s.connect(new DefaultMQProducer(s.group, true, null));
    producer.setSendMsgTimeout(Check.PATIENCE_MS);
    producer.start();
    s.atEnd(producer::shutdown);
    var consumer = s.connect(new DefaultMQPushConsumer(s.group, true, null));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(s.topic, "*");
    consumer.registerMessageListener(Attempts.succeeding());
    consumer.start();
    s.atEnd(consumer::shutdown);

    var message = s.nextMessage();
    message.setKeys("traced-order");
    var id = producer.send(message).getMsgId();
    for (var key : List.of(id, "traced-order")) {
      Check.eventually(Set.of("Pub", "SubBefore", "SubAfter"), () -> steps(s, key, id), key);
    }
  }

  /** The bodies of the topic's messages with this key, sorted. */
  static List<String> withKey(Scenario s, String key) throws Exception {
    return Inbox.bodies(query(s, s.topic, key, 32, 0, Long.MAX_VALUE)).stream().sorted().toList();
  }

  private static String withId(Scenario s, String id) throws Exception {
    return Inbox.body(s.broker.admin.viewMessage(s.topic, id));
  }

  private static Set<String> steps(Scenario s, String key, String id) throws Exception {
    var steps = new TreeSet<String>();
    for (var trace : query(s, "RMQ_SYS_TRACE_TOPIC", key, 32, 0, Long.MAX_VALUE)) {
      for (var step : TraceDataEncoder.decoderFromTraceDataString(Inbox.body(trace))) {
        if (step.getTraceBeans().get(0).getMsgId().equals(id)) {
          steps.add(step.getTraceType().name());
        }
      }
    }
    return steps;
  }

  private static List<MessageExt> query(
      Scenario s, String topic, String key, int most, long fromMs, long toMs) throws Exception {
    try {
      return s.broker.admin.queryMessage(topic, key, most, fromMs, toMs).getMessageList();
    } catch (MQClientException failure) {
      Check.equal(NO_MESSAGE, failure.getResponseCode(), failure.getMessage());
      return List.of();
    }
  }

  private static String send(Scenario s, Message message, String keys) throws Exception {
    message.setKeys(keys);
    s.broker.producer.send(message);
    return Inbox.body(message);
  }
}
