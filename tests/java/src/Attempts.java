import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import java.util.function.ToIntFunction;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;

/** A listener that fails some messages, and remembers when it was handed each. */
final class Attempts implements MessageListenerConcurrently {
  record Attempt(MessageExt message, int retries, long atMs) {}

  private final List<Attempt> all = new CopyOnWriteArrayList<>();
  private final Predicate<MessageExt> fails;
  private final ToIntFunction<MessageExt> nextLevel;

  /** Leaves the time of the next attempt to the broker. */
  Attempts(Predicate<MessageExt> fails) {
    this(fails, message -> 0);
  }

  Attempts(Predicate<MessageExt> fails, ToIntFunction<MessageExt> nextLevel) {
    this.fails = fails;
    this.nextLevel = nextLevel;
  }

  static Attempts succeeding() {
    return new Attempts(message -> false);
  }

  @Override
  public ConsumeConcurrentlyStatus consumeMessage(
      List<MessageExt> messages, ConsumeConcurrentlyContext context) {
    var message = messages.get(0);
    all.add(new Attempt(message, message.getReconsumeTimes(), System.currentTimeMillis()));
    context.setDelayLevelWhenNextConsume(nextLevel.applyAsInt(message));
    return fails.test(message)
        ? ConsumeConcurrentlyStatus.RECONSUME_LATER
        : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
  }

  /** Waits until this body has come once with each of these retry counts, and with no other. */
  List<Attempt> await(String body, Integer... retries) throws Exception {
    Check.eventually(
        List.of(retries),
        () -> at(body).stream().map(Attempt::retries).toList(),
        "retry counts of %.20s".formatted(body));
    return at(body);
  }

  private List<Attempt> at(String body) {
    return all.stream().filter(attempt -> Inbox.body(attempt.message).equals(body)).toList();
  }
}
