package orders;

import static java.lang.System.Logger.Level.WARNING;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** Starts RocketMQ's clients, and stops them in the reverse order. */
final class Clients implements AutoCloseable {
  private static final System.Logger LOG = System.getLogger(Clients.class.getName());
  private static final int SHUTDOWN_GRACE_MS = 10_000;

  /** Gets each message at least once. If it throws, it gets that message again. */
  interface Handler {
    void handle(MessageExt message) throws Exception;
  }

  private final String nameServer;
  private final Deque<Runnable> shutdowns = new ArrayDeque<>();

  Clients(String nameServer) {
    this.nameServer = nameServer;
  }

  <P extends DefaultMQProducer> P start(P producer) throws MQClientException {
    producer.setNamesrvAddr(nameServer);
    producer.start();
    shutdowns.push(producer::shutdown);
    return producer;
  }

  /** Handles messages side by side. One that fails 16 retries goes to the topic %DLQ%group. */
  void consume(String group, String topic, Handler handler) throws MQClientException {
    MessageListenerConcurrently listener =
        (messages, context) ->
            succeeds(handler, messages)
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    var consumer = new DefaultMQPushConsumer(group);
    consumer.registerMessageListener(listener);
    subscribe(consumer, topic);
  }

  /** Handles each queue's messages one by one. One that fails holds back those behind it. */
  void consumeInOrder(String group, String topic, Handler handler) throws MQClientException {
    MessageListenerOrderly listener =
        (messages, context) ->
            succeeds(handler, messages)
                ? ConsumeOrderlyStatus.SUCCESS
                : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
    var consumer = new DefaultMQPushConsumer(group);
    consumer.registerMessageListener(listener);
    subscribe(consumer, topic);
  }

  @Override
  public void close() {
    shutdowns.forEach(Runnable::run);
  }

  private void subscribe(DefaultMQPushConsumer consumer, String topic) throws MQClientException {
    consumer.setNamesrvAddr(nameServer);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setAwaitTerminationMillisWhenShutdown(SHUTDOWN_GRACE_MS);
    consumer.subscribe(topic, "*");
    consumer.start();
    shutdowns.push(consumer::shutdown);
  }

  private static boolean succeeds(Handler handler, List<MessageExt> messages) {
    for (var message : messages) {
      try {
        handler.handle(message);
      } catch (Exception failure) {
        LOG.log(WARNING, "message " + message.getMsgId() + " will be tried again", failure);
        return false;
      }
    }
    return true;
  }
}
