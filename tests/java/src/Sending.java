import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** Every way to send, and what is stored by it. */
final class Sending {
  private static final int MAX_BODY_BYTES = 4 << 20;

  private Sending() {}

  public static void syncSendsCreateTheirTopic(Scenario s) throws Exception {
    s.assumeOneName();
    var producer = s.producer(defaults -> {});
    var sent = new HashMap<String, SendResult>();
    for (int i = 0; i < 12; i++) {
      var message = s.nextMessage();
      sent.put(Inbox.body(message), producer.send(message));
    }
    s.awaitRoute(s.topic);
    Check.equal(List.of(4, 4, Scenario.READ_WRITE), s.route(), "the new topic's route");
    expectStoredAsAnswered(s, sent);
  }

  public static void asyncSends(Scenario s) throws Exception {
    s.setTopic(4);
    var producer = s.producer(defaults -> {});
    var pending = new HashMap<String, Answer>();
    for (int i = 0; i < 200; i++) {
      var message = s.nextMessage();
      var answer = new Answer();
      pending.put(Inbox.body(message), answer);
      producer.send(message, answer);
    }
    var sent = new HashMap<String, SendResult>();
    pending.forEach((body, answer) -> sent.put(body, Check.unchecked(answer::await)));
    expectStoredAsAnswered(s, sent);
  }

  public static void onewaySends(Scenario s) throws Exception {
    s.setTopic(1);
    var producer = s.producer(defaults -> {});
    var messages = Stream.generate(s::nextMessage).limit(50).toList();
    for (var message : messages) {
      producer.sendOneway(message);
    }
    var stored = Inbox.bodies(s.awaitStored(s.queue(0), 50));
    // Gantry keeps the order of one connection's sends. RocketMQ hands them to a thread pool.
    var inOrder = Broker.IS_GANTRY ? stored : stored.stream().sorted().toList();
    Check.equal(Inbox.bodies(messages), inOrder, "bodies");
  }

  public static void batchItemsKeepTheirOrderAndProperties(Scenario s) throws Exception {
    s.setTopic(1);
    s.send(3);
    var batch = Stream.generate(s::nextMessage).limit(40).toList();
    for (int i = 0; i < batch.size(); i++) {
      batch.get(i).setTags("tag" + i);
      batch.get(i).setFlag(i);
      batch.get(i).putUserProperty("item", "number " + i);
    }
    var result = s.broker.producer.send(batch);
    Check.equal(3L, result.getQueueOffset(), "the first item's offset");

    var stored = s.awaitStored(s.queue(0), 43).subList(3, 43);
    Check.equal(Inbox.bodies(batch), Inbox.bodies(stored), "bodies");
    Check.equal(
        List.of(result.getOffsetMsgId().split(",")),
        stored.stream().map(Sending::offsetId).toList(),
        "offset ids");
    for (int i = 0; i < batch.size(); i++) {
      var item = stored.get(i);
      Check.equal(3L + i, item.getQueueOffset(), "offset");
      Check.equal("tag" + i, item.getTags(), "tag");
      Check.equal(i, item.getFlag(), "flag");
      Check.equal("number " + i, item.getUserProperty("item"), "property");
      Check.equal(MessageClientIDSetter.getUniqID(batch.get(i)), item.getMsgId(), "id");
    }
  }

  public static void chosenQueue(Scenario s) throws Exception {
    s.setTopic(8);
    var named = s.nextMessage();
    var selected = s.nextMessage();
    s.broker.producer.send(named, s.queue(7));
    s.broker.producer.send(selected, (queues, message, order) -> queues.get((int) order), 7);
    Check.equal(
        Inbox.bodies(List.of(named, selected)), Inbox.bodies(s.awaitStored(s.queue(7), 2)), "last");
    Check.equal(List.of(), s.stored(s.queue(0)), "the first queue");

    var beyond = Check.codeOf(() -> s.broker.producer.send(s.nextMessage(), s.queue(8)));
    Check.equal(29, beyond, "the code for a queue that the topic does not have");
  }

  public static void compressedBodies(Scenario s) throws Exception {
    s.setTopic(1);
    var producer = s.producer(defaults -> {});
    var text = "an order of one hundred thousand bytes; ".repeat(2500);
    for (var codec : Release.CODECS) {
      Release.compressWith(producer, codec);
      producer.send(new Message(s.topic, text.getBytes(UTF_8)));
    }
    for (var message : s.awaitStored(s.queue(0), Release.CODECS.size())) {
      Check.that(message.getStoreSize() < 5000, "the body is stored compressed");
      Check.that(text.equals(Inbox.body(message)), "the body is whole");
    }
  }

  public static void largestBodyPassesAndOneMoreByteIsRefused(Scenario s) throws Exception {
    s.setTopic(1);
    var producer =
        s.producer(
            unlimited -> {
              unlimited.setMaxMessageSize(Integer.MAX_VALUE);
              unlimited.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
            });
    var oversized = new Message(s.topic, new byte[MAX_BODY_BYTES + 1]);
    Check.equal(Check.MESSAGE_ILLEGAL, Check.codeOf(() -> producer.send(oversized)), "code");

    var body = new byte[MAX_BODY_BYTES];
    new Random(1).nextBytes(body);
    var largest = new Message(s.topic, body);
    largest.putUserProperty("padding", "p".repeat(16_000));
    Check.equal(0L, producer.send(largest).getQueueOffset(), "offset after a refusal");
    Check.equal(body, s.awaitStored(s.queue(0), 1).get(0).getBody(), "body");
  }

  public static void everyPartOfAMessageIsKept(Scenario s) throws Exception {
    s.setTopic(1);
    var body = new byte[256];
    for (int i = 0; i < body.length; i++) {
      body[i] = (byte) i;
    }
    var properties =
        Map.of(
            "收件人", "张三 😀",
            "json", "{\"path\":\"C:\\\\temp\",\"n\":[1, 2]}",
            "lines", " one\r\n\ttwo\u0000 ");
    var sent = new Message(s.topic, "已支付", body);
    sent.setKeys(List.of("order-1", "订单-2"));
    sent.setFlag(-7);
    properties.forEach(sent::putUserProperty);
    long before = System.currentTimeMillis();
    s.broker.producer.send(sent);
    long after = System.currentTimeMillis();

    var stored = s.awaitStored(s.queue(0), 1).get(0);
    Check.equal(s.topic, stored.getTopic(), "topic");
    Check.equal(body, stored.getBody(), "body");
    Check.equal(UtilAll.crc32(body), stored.getBodyCRC(), "checksum");
    Check.equal("已支付", stored.getTags(), "tag");
    Check.equal("order-1 订单-2", stored.getKeys(), "keys");
    Check.equal(-7, stored.getFlag(), "flag");
    properties.forEach((name, value) -> Check.equal(value, stored.getUserProperty(name), name));
    Check.equal("DefaultCluster", stored.getProperty("CLUSTER"), "cluster");
    Check.equal(0, stored.getReconsumeTimes(), "attempts");
    Check.equal("/" + s.broker.address, stored.getStoreHost().toString(), "store host");
    Check.equal("127.0.0.1", stored.getBornHostString(), "born host");
    var times = List.of(before, stored.getBornTimestamp(), stored.getStoreTimestamp(), after);
    Check.equal(times.stream().sorted().toList(), times, "before, born, stored and after");
  }

  public static void namespacesKeepTopicsApart(Scenario s) throws Exception {
    var bodies = new HashMap<String, String>();
    for (var namespace : List.of("east", "west")) {
      var message = s.nextMessage();
      bodies.put(namespace, Inbox.body(message));
      s.producer(client -> client.setNamespace(namespace)).send(message);
      s.awaitRoute(namespace + "%" + s.topic);
    }
    for (var namespace : bodies.keySet()) {
      var inbox = s.push(client -> client.setNamespace(namespace)).inbox;
      inbox.expectExactly(List.of(bodies.get(namespace)));
      Check.equal(s.topic, inbox.messages.get(0).getTopic(), "the topic as the listener sees it");
    }
    var bare = Check.codeOf(() -> s.broker.admin.examineTopicRouteInfo(s.topic));
    Check.equal(Check.TOPIC_NOT_EXIST, bare, "the topic outside the namespaces");
  }

  public static void binaryHeaders(Scenario s) throws Exception {
    s.setTopic(2);
    var tap = new Wiretap(SerializeType.ROCKETMQ);
    var producer = s.producer(tap, defaults -> {});
    var messages = Stream.generate(s::nextMessage).limit(6).toList();
    messages.forEach(message -> message.putUserProperty("城市", "杭州"));
    producer.send(messages.get(0));
    producer.send(messages.subList(1, 6));

    var inbox = s.push(tap, defaults -> {}).inbox;
    inbox.expectExactly(Inbox.bodies(messages));
    inbox.messages.forEach(message -> Check.equal("杭州", message.getUserProperty("城市"), "city"));
    // Gantry answers in the request's encoding. RocketMQ 5 always uses its own.
    var encoding = Broker.IS_GANTRY ? SerializeType.ROCKETMQ : SerializeType.JSON;
    Check.equal(Set.of(encoding), tap.replyEncodings, "encodings of the replies");
  }

  public static void vipPort(Scenario s) throws Exception {
    s.setTopic(1);
    var tap = new Wiretap();
    var message = s.nextMessage();
    s.producer(tap, client -> client.setVipChannelEnabled(true)).send(message);
    var address = s.broker.address.split(":");
    int port = Integer.parseInt(address[1]);
    Check.equal(address[0] + ":" + (port - 2), tap.peers.get(Wiretap.SEND), "where the send went");

    var member = s.push(client -> client.setVipChannelEnabled(true));
    member.inbox.expectExactly(List.of(Inbox.body(message)));
    Check.eventually(List.of(1L), s::committed, "offsets");
  }

  /** Checks that each body is stored where its answer says, under its ids, and nothing else is. */
  private static void expectStoredAsAnswered(Scenario s, Map<String, SendResult> sent)
      throws Exception {
    var stored = new ArrayList<MessageExt>();
    for (int id = 0; id < 4; id++) {
      var queue = s.queue(id);
      var here = sent.values().stream().filter(result -> result.getMessageQueue().equals(queue));
      stored.addAll(s.awaitStored(queue, (int) here.count()));
    }
    Check.equal(sent.keySet(), Set.copyOf(Inbox.bodies(stored)), "bodies");
    for (var message : stored) {
      var result = sent.get(Inbox.body(message));
      Check.equal(SendStatus.SEND_OK, result.getSendStatus(), "status");
      Check.equal(result.getMessageQueue().getQueueId(), message.getQueueId(), "queue");
      Check.equal(result.getQueueOffset(), message.getQueueOffset(), "offset");
      Check.equal(result.getMsgId(), message.getMsgId(), "id");
      Check.equal(result.getOffsetMsgId(), offsetId(message), "offset id");
    }
  }

  private static String offsetId(MessageExt message) {
    return ((MessageClientExt) message).getOffsetMsgId();
  }

  /** The outcome of an asynchronous send. */
  private static final class Answer implements SendCallback {
    private final CompletableFuture<SendResult> outcome = new CompletableFuture<>();

    SendResult await() throws Exception {
      return outcome.get(Check.PATIENCE_MS, TimeUnit.MILLISECONDS);
    }

    @Override
    public void onSuccess(SendResult result) {
      outcome.complete(result);
    }

    @Override
    public void onException(Throwable failure) {
      outcome.completeExceptionally(failure);
    }
  }
}
