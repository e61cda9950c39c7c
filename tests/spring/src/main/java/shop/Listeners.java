package shop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Component;

/** One listener of each kind that the starter offers. */
final class Listeners {
  private Listeners() {}

  abstract static class Keeping implements RocketMQListener<MessageExt> {
    final List<MessageExt> messages = new CopyOnWriteArrayList<>();

    @Override
    public void onMessage(MessageExt message) {
      messages.add(message);
    }

    List<String> bodies() {
      return messages.stream().map(message -> new String(message.getBody(), UTF_8)).toList();
    }
  }

  @Component
  @RocketMQMessageListener(
      topic = "steps",
      consumerGroup = "ordered",
      consumeMode = ConsumeMode.ORDERLY,
      enableMsgTrace = true)
  static class Ordered extends Keeping {}

  @Component
  @RocketMQMessageListener(
      topic = "amounts",
      consumerGroup = "filtered",
      selectorType = SelectorType.SQL92,
      selectorExpression = "amount >= 100")
  static class Filtered extends Keeping {}

  @Component
  @RocketMQMessageListener(topic = "reminders", consumerGroup = "delayed")
  static class Delayed extends Keeping {}

  @Component
  @RocketMQMessageListener(topic = "orders", consumerGroup = "committed")
  static class Committed extends Keeping {}

  @Component
  @RocketMQMessageListener(topic = "poison", consumerGroup = "failing", maxReconsumeTimes = 1)
  static class Failing extends Keeping {
    @Override
    public void onMessage(MessageExt message) {
      super.onMessage(message);
      throw new IllegalStateException("this listener fails on purpose");
    }
  }

  @Component
  @RocketMQMessageListener(topic = "%DLQ%failing", consumerGroup = "undertakers")
  static class DeadLetters extends Keeping {}

  @Component
  @RocketMQMessageListener(topic = "questions", consumerGroup = "replying")
  static class Replying implements RocketMQReplyListener<String, String> {
    @Override
    public String onMessage(String question) {
      return "re: " + question;
    }
  }

  /** The sender names the outcome. A check commits. */
  @RocketMQTransactionListener
  static class Deciding implements RocketMQLocalTransactionListener {
    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object outcome) {
      return (RocketMQLocalTransactionState) outcome;
    }

    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
      var isRolledBack = message.getHeaders().containsKey("rolledBack");
      return isRolledBack
          ? RocketMQLocalTransactionState.ROLLBACK
          : RocketMQLocalTransactionState.COMMIT;
    }
  }
}
