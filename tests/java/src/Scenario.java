import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.constant.PermName;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * What one scenario works with: a topic and a group named after it, and clients with connections of
 * their own, which are shut down when it ends.
 */
final class Scenario implements AutoCloseable {
  static final int READ_WRITE = PermName.PERM_READ | PermName.PERM_WRITE;

  /** Changes a client, or other settings, from their defaults. */
  interface Settings<T> {
    void apply(T defaults) throws Exception;
  }

  /** Ends a scenario that assumes another kind of broker. */
  static final class Inapplicable extends RuntimeException {
    private static final long serialVersionUID = 1;
  }

  final Broker broker;
  final String group;
  String topic;

  private final Deque<Runnable> shutdowns = new ArrayDeque<>();
  private int instances;
  private int queueCount;
  private int sent;

  Scenario(String name, Broker broker) {
    this.broker = broker;
    topic = name;
    group = name + "-group";
    broker.ready.register();
    broker.restart.register();
  }

  /** Creates or updates the topic, and waits until its route says so. */
  void setTopic(int queues, int permissions) throws Exception {
    broker.admin.createAndUpdateTopicConfig(
        broker.address, new TopicConfig(topic, queues, queues, permissions));
    queueCount = queues;
    awaitRoute(topic);
    Check.eventually(List.of(queues, queues, permissions), this::route, "queues and permissions");
  }

  void setTopic(int queues) throws Exception {
    setTopic(queues, READ_WRITE);
  }

  /** Turns to the topic that the harness made two hours ago, and returns its message. */
  String useOldTopic() throws Exception {
    topic = "old";
    queueCount = 1;
    awaitRoute(topic);
    return "from before";
  }

  /** Creates the group, or replaces its settings. */
  void setGroup(Settings<Release.GroupConfig> settings) throws Exception {
    var config = new Release.GroupConfig();
    config.setGroupName(group);
    settings.apply(config);
    broker.admin.createAndUpdateSubscriptionGroupConfig(broker.address, config);
  }

  /** RocketMQ's name server hears of a topic only some time after its broker made it. */
  void awaitRoute(String name) throws Exception {
    Check.eventually(0, () -> Check.codeOf(() -> broker.admin.examineTopicRouteInfo(name)), name);
  }

  /** The read queues, write queues and permissions that the name server gives for the topic. */
  List<Integer> route() throws Exception {
    var queues = broker.admin.examineTopicRouteInfo(topic).getQueueDatas().get(0);
    return List.of(queues.getReadQueueNums(), queues.getWriteQueueNums(), queues.getPerm());
  }

  MessageQueue queue(int id) {
    return new MessageQueue(topic, Broker.NAME, id);
  }

  List<MessageQueue> queues() {
    return IntStream.range(0, queueCount).mapToObj(this::queue).toList();
  }

  /** A message with a body that no other in this scenario has, and that sorts after theirs. */
  Message nextMessage() {
    return new Message(topic, "message %05d".formatted(sent++).getBytes(UTF_8));
  }

  /** Sends messages to the topic's queues in turn, and returns their bodies. */
  List<String> send(int count) throws Exception {
    var bodies = new ArrayList<String>();
    for (int i = 0; i < count; i++) {
      var message = nextMessage();
      broker.producer.send(message, queue(i % queueCount));
      bodies.add(Inbox.body(message));
    }
    return bodies;
  }

  /** Sends one message to queue 0, and returns its body. */
  String sendTagged(String tag) throws Exception {
    var message = nextMessage();
    message.setTags(tag);
    broker.producer.send(message, queue(0));
    return Inbox.body(message);
  }

  /** All that a queue holds, in its order. */
  List<MessageExt> stored(MessageQueue queue) throws Exception {
    var messages = new ArrayList<MessageExt>();
    while (true) {
      var page = broker.reader.pull(queue, "*", messages.size(), 32, Check.PATIENCE_MS);
      if (page.getPullStatus() == PullStatus.NO_NEW_MSG) {
        return messages;
      }
      Check.equal(PullStatus.FOUND, page.getPullStatus(), "status at " + messages.size());
      Check.that(!page.getMsgFoundList().isEmpty(), "the client can decode what it pulled");
      messages.addAll(page.getMsgFoundList());
    }
  }

  /** The first messages of a queue. RocketMQ may show them a moment after it acknowledged them. */
  List<MessageExt> awaitStored(MessageQueue queue, int count) throws Exception {
    Check.eventually((long) count, () -> broker.admin.maxOffset(queue), "messages in " + queue);
    var messages = stored(queue);
    Check.equal(count, messages.size(), "messages pulled from " + queue);
    return messages;
  }

  /** The group's offset in each queue, asked of the broker without joining the group. */
  List<Long> committed() {
    var offsets = new RemoteBrokerOffsetStore(broker.connections(), group);
    return queues().stream()
        .map(queue -> offsets.readOffset(queue, ReadOffsetType.READ_FROM_STORE))
        .toList();
  }

  /** Sets the group's offset, and waits for the broker's answer. */
  void commit(MessageQueue queue, long offset) throws Exception {
    new RemoteBrokerOffsetStore(broker.connections(), group)
        .updateConsumeOffsetToBroker(queue, offset, false);
  }

  DefaultMQProducer producer(Settings<DefaultMQProducer> settings) throws Exception {
    return producer(new Wiretap(), settings);
  }

  DefaultMQProducer producer(Wiretap tap, Settings<DefaultMQProducer> settings) throws Exception {
    var producer = connect(new DefaultMQProducer(group, tap));
    producer.setSendMsgTimeout(Check.PATIENCE_MS);
    settings.apply(producer);
    producer.start();
    shutdowns.push(producer::shutdown);
    return producer;
  }

  /** Starts a push consumer of the whole topic. The settings may subscribe or listen otherwise. */
  Member push(Settings<DefaultMQPushConsumer> settings) throws Exception {
    return push(new Wiretap(), settings);
  }

  Member push(Wiretap tap, Settings<DefaultMQPushConsumer> settings) throws Exception {
    var member = new Member(group, topic, tap);
    settings.apply(connect(member.consumer));
    member.start();
    shutdowns.push(member::leave);
    return member;
  }

  Member push() throws Exception {
    return push(defaults -> {});
  }

  /** A consumer starts without a heartbeat if its client's timer happens to hold the lock. */
  void awaitMember() throws Exception {
    Check.Action describe = () -> broker.admin.examineConsumerConnectionInfo(group);
    Check.eventually(0, () -> Check.codeOf(describe), "a member of " + group);
  }

  DefaultMQPullConsumer pull(Settings<DefaultMQPullConsumer> settings) throws Exception {
    var consumer = connect(new DefaultMQPullConsumer(group));
    settings.apply(consumer);
    consumer.start();
    shutdowns.push(consumer::shutdown);
    return consumer;
  }

  /** A lite pull consumer that commits only when told to. It is not yet started. */
  DefaultLitePullConsumer litePull() {
    var consumer = connect(new DefaultLitePullConsumer(group));
    consumer.setAutoCommit(false);
    consumer.setPullThreadNums(4);
    shutdowns.push(consumer::shutdown);
    return consumer;
  }

  /** Makes a producer known to the broker now, and not with its next regular heartbeat. */
  void introduce(DefaultMQProducer producer) throws Exception {
    var connections = MQClientManager.getInstance().getOrCreateMQClientInstance(producer);
    connections.updateTopicRouteInfoFromNameServer(topic);
    connections.sendHeartbeatToAllBrokerWithLock();
  }

  void atEnd(Runnable shutdown) {
    shutdowns.push(shutdown);
  }

  /** Waits until the restart is close. If one scenario of a broker calls this, all must. */
  void awaitOthers() {
    broker.ready.arriveAndAwaitAdvance();
  }

  /** Returns when the broker was killed and is up again. Only for {@link Suite#restarted}. */
  void restartBroker() {
    broker.restart.arriveAndAwaitAdvance();
  }

  /** Ends a scenario here if it runs on a cluster. */
  void assumeOneName() {
    if (broker.names > 1) {
      throw new Inapplicable();
    }
  }

  /** Reports a measurement, which nothing is asserted of. */
  void note(String text) {
    System.out.println("note " + topic + ": " + text);
  }

  @Override
  public void close() {
    broker.ready.arriveAndDeregister();
    broker.restart.arriveAndDeregister();
    shutdowns.forEach(Runnable::run);
  }

  /** Points a client at the broker, with connections of its own. */
  <T extends ClientConfig> T connect(T client) {
    client.setNamesrvAddr(broker.nameServer);
    client.setInstanceName(topic + "-" + instances++);
    client.setMqClientApiTimeout(Check.PATIENCE_MS);
    return client;
  }
}
