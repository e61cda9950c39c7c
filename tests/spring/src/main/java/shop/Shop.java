package shop;

import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.COMMIT;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.ROLLBACK;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.UNKNOWN;
import static org.springframework.messaging.support.MessageBuilder.withPayload;

import java.util.List;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;

/** Sends through the starter's template, and fails unless its listeners get what they should. */
@SpringBootApplication
public class Shop {
  private static final int PATIENCE_MS = 90_000;

  public static void main(String[] arguments) {
    int status = 1;
    try {
      exercise(SpringApplication.run(Shop.class, arguments));
      System.out.println("all listeners got their messages");
      status = 0;
    } catch (Exception | AssertionError failure) {
      failure.printStackTrace();
    } finally {
      // Stopping a dozen clients one by one takes longer than the test.
      Runtime.getRuntime().halt(status);
    }
  }

  private static void exercise(ApplicationContext shop) throws Exception {
    var template = shop.getBean(RocketMQTemplate.class);
    var steps = IntStream.range(0, 50).mapToObj(step -> "step " + step).toList();
    steps.forEach(step -> template.syncSendOrderly("steps", step, "order-1"));
    template.syncSend("amounts", withPayload("small").setHeader("amount", 99).build());
    template.syncSend("amounts", withPayload("large").setHeader("amount", 100).build());
    var traced = template.syncSend("poison", "poison").getMsgId();

    long sentMs = System.currentTimeMillis();
    template.syncSend("reminders", withPayload("by level").build(), PATIENCE_MS, 3);
    template.syncSendDelayTimeSeconds("reminders", "by timer", 4);

    var abandoned = withPayload("rolled back").setHeader("rolledBack", true).build();
    template.sendMessageInTransaction("orders", abandoned, ROLLBACK);
    template.sendMessageInTransaction("orders", withPayload("committed").build(), COMMIT);
    template.sendMessageInTransaction("orders", withPayload("checked").build(), UNKNOWN);

    expect(List.of("poison"), shop.getBean(Listeners.DeadLetters.class)::bodies);
    expect(List.of("poison", "poison"), shop.getBean(Listeners.Failing.class)::bodies);
    expect(steps, shop.getBean(Listeners.Ordered.class)::bodies);
    expect(List.of("large"), shop.getBean(Listeners.Filtered.class)::bodies);
    var orders = shop.getBean(Listeners.Committed.class);
    // RocketMQ stores a message twice when its commit races a check.
    var isGantry = !"rocketmq".equals(System.getenv("BROKER"));
    expect(
        List.of("checked", "committed"),
        () -> isGantry ? sorted(orders) : sorted(orders).stream().distinct().toList());
    var delayed = shop.getBean(Listeners.Delayed.class);
    expect(List.of("by level", "by timer"), () -> sorted(delayed));
    expect(
        true,
        () -> delayed.messages.stream().allMatch(m -> m.getStoreTimestamp() >= sentMs + 3000));
    expect(true, () -> isTraced(template, traced));

    var reply = new Reply();
    template.sendAndReceive("questions", "in stock?", reply, PATIENCE_MS);
    expect("re: in stock?", () -> reply.outcome);
  }

  /** This client's blocking request gives up as soon as its send is answered. */
  private static final class Reply implements RocketMQLocalRequestCallback<String> {
    volatile String outcome;

    @Override
    public void onSuccess(String reply) {
      outcome = reply;
    }

    @Override
    public void onException(Throwable failure) {
      outcome = failure.toString();
    }
  }

  @SuppressWarnings("deprecation")
  private static boolean isTraced(RocketMQTemplate template, String id) throws Exception {
    try {
      var producer = template.getProducer();
      var found = producer.queryMessage("RMQ_SYS_TRACE_TOPIC", id, 1, 0, Long.MAX_VALUE);
      return !found.getMessageList().isEmpty();
    } catch (MQClientException nothingYet) {
      return false;
    }
  }

  private static List<String> sorted(Listeners.Keeping listener) {
    return listener.bodies().stream().sorted().toList();
  }

  private static <T> void expect(T expected, Callable<T> actual) throws Exception {
    long deadline = System.currentTimeMillis() + PATIENCE_MS;
    while (!expected.equals(actual.call())) {
      if (System.currentTimeMillis() > deadline) {
        throw new AssertionError("expected " + expected + ", got " + actual.call());
      }
      Thread.sleep(100);
    }
  }
}
