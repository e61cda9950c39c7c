import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.consumer.PullRequest;
import org.apache.rocketmq.client.impl.consumer.RebalanceImpl;
import org.apache.rocketmq.common.ServiceState;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer, and what it has received. */
final class Member {
  final DefaultMQPushConsumer consumer;
  final Inbox inbox = new Inbox();
  private final String topic;

  Member(String group, String topic, Wiretap tap) {
    this.topic = topic;
    consumer = new DefaultMQPushConsumer(group, tap, new AllocateMessageQueueAveragely());
    // Gantry gives a new from-last group all that is sent once it has subscribed. RocketMQ can skip
    // what comes while the group takes its queues.
    if (!Broker.IS_GANTRY) {
      consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    }
    consumer.setConsumeThreadMin(2);
    consumer.setAwaitTerminationMillisWhenShutdown(Check.PATIENCE_MS);
    MessageListenerConcurrently keep =
        (messages, context) -> {
          inbox.messages.addAll(messages);
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(keep);
  }

  void start() throws MQClientException {
    if (rebalancer().getSubscriptionInner().isEmpty()) {
      consumer.subscribe(topic, "*");
    }
    consumer.start();
  }

  /** A pull on its way out may carry an older offset than the last commit, and would undo it. */
  void leave() {
    var inner = consumer.getDefaultMQPushConsumerImpl();
    if (inner.getServiceState() == ServiceState.RUNNING) {
      consumer.suspend();
      var reached = new CompletableFuture<Void>();
      var behindAllPulls =
          new PullRequest() {
            @Override
            public String getConsumerGroup() {
              reached.complete(null);
              return "nobody";
            }
          };
      inner.executePullRequestImmediately(behindAllPulls);
      reached.join();
    }
    consumer.shutdown();
  }

  /** Waits until the member pulls from these queues of its topic and from no other. */
  void awaitQueues(Integer... ids) throws Exception {
    Check.eventually(List.of(ids), this::queueIds, "queues of " + consumer.getInstanceName());
  }

  RebalanceImpl rebalancer() {
    return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl();
  }

  private List<Integer> queueIds() {
    return rebalancer().getProcessQueueTable().keySet().stream()
        .filter(queue -> queue.getTopic().equals(topic))
        .map(MessageQueue::getQueueId)
        .sorted()
        .toList();
  }
}
