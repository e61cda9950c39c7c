import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** A default consumer in a group with others, which prints what it gets until the input ends. */
final class Sharing {
  private Sharing() {}

  static boolean run() throws Exception {
    var consumer = new DefaultMQPushConsumer("shared");
    consumer.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe("shared", "*");
    MessageListenerConcurrently print =
        (messages, context) -> {
          messages.forEach(
              it -> System.out.println("got " + it.getQueueId() + " " + Inbox.body(it)));
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(print);
    consumer.start();
    System.in.readAllBytes();
    return true;
  }
}
