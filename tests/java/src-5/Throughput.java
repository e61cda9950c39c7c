import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * The Java side of benches/compare-clients. Each line of input is "default" or "tuned" and a number
 * of messages, which are sent and then consumed. The answer is the two rates.
 */
public final class Throughput {
  private static final int IN_FLIGHT = 4096;

  private Throughput() {}

  public static void main(String[] arguments) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (var line = input.readLine(); line != null; line = input.readLine()) {
      var words = line.split(" ");
      var name = "java-" + System.nanoTime();
      boolean isTuned = words[0].equals("tuned");
      int count = Integer.parseInt(words[1]);
      System.out.printf("%.0f %.0f%n", send(name, count, isTuned), consume(name, count, isTuned));
    }
    Runtime.getRuntime().halt(0);
  }

  private static double send(String name, int count, boolean isTuned) throws Exception {
    var producer = new DefaultMQProducer(name);
    producer.setInstanceName(name);
    producer.setSendMsgTimeout(30_000);
    producer.start();
    if (isTuned) {
      producer.setAutoBatch(true);
      producer.batchMaxBytes(128 * 1024);
    }
    var body = new byte[1024];
    new Random(1).nextBytes(body);
    producer.send(new Message(name, body));

    var room = new Semaphore(IN_FLIGHT);
    var failure = new AtomicReference<Throwable>();
    var callback =
        new SendCallback() {
          @Override
          public void onSuccess(SendResult result) {
            room.release();
          }

          @Override
          public void onException(Throwable cause) {
            failure.set(cause);
            room.release();
          }
        };
    long start = System.nanoTime();
    for (int i = 1; i < count; i++) {
      room.acquire();
      producer.send(new Message(name, body), callback);
    }
    room.acquire(IN_FLIGHT);
    double rate = count / Check.secondsSince(start);
    producer.shutdown();
    if (failure.get() != null) {
      throw new IllegalStateException("a send failed", failure.get());
    }
    return rate;
  }

  /** Timed from the first message, so that joining the group does not count. */
  private static double consume(String name, int count, boolean isTuned) throws Exception {
    var consumer = new DefaultMQPushConsumer(name);
    consumer.setInstanceName(name);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(name, "*");
    if (isTuned) {
      consumer.setPullBatchSize(512);
      consumer.setPullBatchSizeInBytes(1 << 20);
      consumer.setConsumeMessageBatchMaxSize(512);
      consumer.setPullThresholdForQueue(8192);
      consumer.setConsumeConcurrentlyMaxSpan(8192);
    }
    var left = new CountDownLatch(count);
    var start = new AtomicLong();
    MessageListenerConcurrently listener =
        (messages, context) -> {
          if (start.get() == 0) {
            start.compareAndSet(0, System.nanoTime());
          }
          messages.forEach(message -> left.countDown());
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(listener);
    consumer.start();
    left.await();
    double rate = count / Check.secondsSince(start.get());
    consumer.shutdown();
    return rate;
  }
}
