import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The load of the fault rounds. It runs until a line comes in, and leaves a {@link History}. */
final class Rounds implements TransactionListener {
  private static final String NAME_SERVERS = System.getenv("NAMESRV_ADDR");

  /** One for each queue of the ordered topic. */
  private static final int KEYS = 6;

  private final History history;
  private final Loops loops = new Loops();
  private final Map<Integer, LocalTransactionState> decisions = new ConcurrentHashMap<>();
  private int instances;

  private Rounds(History history) {
    this.history = history;
  }

  static boolean run() throws Exception {
    // With their usual periods, clients would sleep through most rounds.
    System.setProperty("rocketmq.client.rebalance.waitInterval", "2000");
    System.setProperty("rocketmq.client.rebalance.lockInterval", "2000");
    try (var history = new History()) {
      var rounds = new Rounds(history);
      rounds.consume();
      rounds.send();
      rounds.transact();
      rounds.makeTopics();
      System.out.println("READY");
      boolean isOver = System.in.read() == '\n';
      rounds.loops.stop();
      long start = System.nanoTime();
      while (isOver
          && !history.isAllDelivered()
          && Check.secondsSince(start) * 1000 < 2 * Check.PATIENCE_MS) {
        Thread.sleep(100);
      }
      return isOver;
    }
  }

  private void consume() throws Exception {
    var unordered = consumer("unordered", "plain", "timers", "transactions");
    MessageListenerConcurrently anyOrder =
        (messages, context) -> {
          messages.forEach(message -> history.delivered(message, context.getMessageQueue()));
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    unordered.registerMessageListener(anyOrder);
    unordered.start();

    MessageListenerOrderly inOrder =
        (messages, context) -> {
          messages.forEach(message -> history.delivered(message, context.getMessageQueue()));
          return ConsumeOrderlyStatus.SUCCESS;
        };
    for (int member = 0; member < 2; member++) {
      var ordered = consumer("ordered", "ordered");
      ordered.registerMessageListener(inOrder);
      ordered.start();
    }
  }

  private void send() throws Exception {
    var producer = start(eager(new DefaultMQProducer("sender")));
    for (int thread = 0; thread < 2; thread++) {
      loops.repeat(100, () -> send(producer, history.make("plain", "'plain'")));
    }
    loops.repeat(
        100,
        () -> {
          int seconds = ThreadLocalRandom.current().nextInt(1, 6);
          long dueMs = System.currentTimeMillis() + 1000 * seconds;
          var message = history.make("timers", "{'timer':" + dueMs + "}");
          message.setDelayTimeLevel(seconds);
          send(producer, message);
        });
    for (int key = 0; key < KEYS; key++) {
      sendInOrder(producer, key);
    }
  }

  private void send(DefaultMQProducer producer, Message message) throws Exception {
    producer.send(message);
    history.expect(message);
  }

  /** A key's next message is made only when the one before has been acknowledged. */
  private void sendInOrder(DefaultMQProducer producer, int key) {
    var pending = new AtomicReference<Message>();
    loops.repeat(
        250,
        () -> {
          if (pending.get() == null) {
            pending.set(history.make("ordered", "{'ordered':" + key + "}"));
          }
          producer.send(
              pending.get(), (queues, message, none) -> queues.get(key % queues.size()), null);
          history.expect(pending.getAndSet(null));
        });
  }

  private void transact() throws Exception {
    var producer = eager(new TransactionMQProducer("transactor"));
    producer.setTransactionListener(this);
    start(producer);
    loops.repeat(
        100,
        () -> {
          var message = history.make("transactions", "'transaction'");
          try {
            producer.sendMessageInTransaction(message, null);
          } finally {
            // A half message may be stored although its send failed.
            decisions.putIfAbsent(History.serial(message), ROLLBACK_MESSAGE);
          }
        });
  }

  /** Two in three are committed, and half of all decisions are told only when the broker asks. */
  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object none) {
    var random = ThreadLocalRandom.current();
    boolean commit = random.nextInt(3) > 0;
    var decision = commit ? COMMIT_MESSAGE : ROLLBACK_MESSAGE;
    history.decided(message, commit);
    decisions.put(History.serial(message), decision);
    if (commit) {
      history.expect(message);
    }
    return random.nextBoolean() ? decision : UNKNOW;
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    return decisions.getOrDefault(History.serial(message), UNKNOW);
  }

  /** By a send, and by a request to any node under any name. */
  private void makeTopics() throws Exception {
    var count = new AtomicInteger();
    var producer = start(connect(new DefaultMQProducer("pioneer")));
    loops.repeat(
        2000, () -> producer.send(history.make("sent-to-" + count.incrementAndGet(), "'plain'")));

    var admin = connect(new DefaultMQAdminExt());
    admin.start();
    var nodes = NAME_SERVERS.split(";");
    loops.repeat(
        500,
        () -> {
          var random = ThreadLocalRandom.current();
          int name = random.nextInt(3);
          var host = nodes[random.nextInt(nodes.length)].split(":")[0];
          var topic = "asked-for-" + count.incrementAndGet();
          admin.createAndUpdateTopicConfig(
              host + ":" + (10911 + 10 * name), new TopicConfig(topic, 1, 1, Scenario.READ_WRITE));
          history.topicMade(new MessageQueue(topic, "broker-" + (char) ('a' + name), 0));
        });
  }

  private DefaultMQPushConsumer consumer(String group, String... topics) throws Exception {
    var consumer = eager(new DefaultMQPushConsumer(group));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    for (var topic : topics) {
      consumer.subscribe(topic, "*");
      history.subscribed(topic);
    }
    return consumer;
  }

  private DefaultMQProducer start(DefaultMQProducer producer) throws Exception {
    producer.getDefaultMQProducerImpl().registerSendMessageHook(history);
    producer.start();
    return producer;
  }

  private <T extends ClientConfig> T eager(T client) {
    client.setPollNameServerInterval(1000);
    client.setHeartbeatBrokerInterval(2000);
    return connect(client);
  }

  private <T extends ClientConfig> T connect(T client) {
    client.setNamesrvAddr(NAME_SERVERS);
    client.setInstanceName("rounds-" + instances++);
    return client;
  }
}
