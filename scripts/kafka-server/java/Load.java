import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Sends to a new topic in large batches, reads back what was acknowledged, deletes the topic, and
 * prints its figures as JSON.
 *
 * <p>Arguments: address, broker's process id, whether to sync, body bytes, warm-up ms, measured ms,
 * bytes to retain or -1, and the most messages to read back.
 *
 * <p>Message number n goes to partition n % 8, where it must get the offset n / 8.
 */
public final class Load {
  private static final int PARTITIONS = 8;

  /** Kafka serves one request of a connection at a time, so syncs overlap only across several. */
  private static final int PRODUCERS = 8;

  private static final int BATCH_BYTES = 512 * 1024;

  private final String topic = "bench-" + UUID.randomUUID();
  private final String address;
  private final byte[] body;
  private final List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
  private final AtomicLong acknowledged = new AtomicLong();
  private final AtomicReference<Object> failure = new AtomicReference<>();
  private long sent;

  private Load(String address, int bodyBytes) {
    this.address = address;
    body = new byte[bodyBytes];
    new Random(0).nextBytes(body);
  }

  public static void main(String[] args) throws Exception {
    var load = new Load(args[0], Integer.parseInt(args[3]));
    var broker = ProcessHandle.of(Long.parseLong(args[1])).orElseThrow();
    long retainedBytes = Long.parseLong(args[6]);
    var settings =
        Map.of(
            "flush.messages", "" + (Boolean.parseBoolean(args[2]) ? 1 : Long.MAX_VALUE),
            "retention.bytes", "" + (retainedBytes < 0 ? -1 : retainedBytes / PARTITIONS),
            "segment.bytes", "" + (retainedBytes < 0 ? 1 << 30 : 1 << 27),
            "file.delete.delay.ms", "0");
    try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", load.address))) {
      var topic = new NewTopic(load.topic, PARTITIONS, (short) 1).configs(settings);
      admin.createTopics(List.of(topic)).all().get();
      load.connect();
      load.send(Long.parseLong(args[4]));

      long before = load.acknowledged.get(), start = System.nanoTime();
      long brokerBefore = cpuNanos(broker), ownBefore = cpuNanos(ProcessHandle.current());
      load.send(Long.parseLong(args[5]));
      double messages = load.acknowledged.get() - before, nanos = System.nanoTime() - start;
      double brokerNanos = cpuNanos(broker) - brokerBefore;
      double ownNanos = cpuNanos(ProcessHandle.current()) - ownBefore;

      load.producers.forEach(KafkaProducer::close);
      require(load.acknowledged.get() == load.sent, "a send failed: " + load.failure.get());
      long read = load.readBack(retainedBytes >= 0, Long.parseLong(args[7]));
      admin.deleteTopics(List.of(load.topic)).all().get();
      System.out.printf(
          Locale.ROOT,
          "{\"rate\":%f,\"cpu_us\":%f,\"load_cpu\":%f,\"acknowledged\":%d,\"read_back\":%d}%n",
          messages * 1e9 / nanos,
          brokerNanos / 1e3 / messages,
          ownNanos / nanos,
          load.sent,
          read);
    }
  }

  private void connect() {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", address,
            "batch.size", BATCH_BYTES,
            "linger.ms", 100,
            "buffer.memory", 8 * BATCH_BYTES,
            "send.buffer.bytes", -1);
    for (int i = 0; i < PRODUCERS; i++) {
      producers.add(
          new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
    }
  }

  private void send(long millis) {
    long end = System.nanoTime() + millis * 1_000_000;
    while (sent % 64 != 0 || System.nanoTime() < end) {
      long number = sent++;
      int partition = (int) (number % PARTITIONS);
      // The producer has copied the body by the time that it returns.
      ByteBuffer.wrap(body).putLong(number);
      producers
          .get(partition % PRODUCERS)
          .send(
              new ProducerRecord<>(topic, partition, null, body),
              (place, error) -> {
                if (error == null && place.offset() == number / PARTITIONS) {
                  acknowledged.incrementAndGet();
                } else {
                  failure.compareAndSet(null, error == null ? "it is at " + place : error);
                }
              });
    }
  }

  private long readBack(boolean mayHaveDropped, long limit) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", address,
            "auto.offset.reset", mayHaveDropped ? "earliest" : "none",
            "max.poll.records", 10_000,
            "receive.buffer.bytes", -1);
    var bytes = new ByteArrayDeserializer();
    long end = sent / PARTITIONS, read = 0;
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
      for (int partition = 0; partition < PARTITIONS; partition++) {
        var queue = new TopicPartition(topic, partition);
        long next = Math.max(0, end - Math.max(1, limit / PARTITIONS));
        consumer.assign(List.of(queue));
        consumer.seek(queue, next);
        while (next < end) {
          var records = consumer.poll(Duration.ofSeconds(30));
          require(!records.isEmpty(), "messages are missing");
          for (var record : records) {
            require(mayHaveDropped || record.offset() == next, "a message is missing");
            ByteBuffer.wrap(body).putLong(record.offset() * PARTITIONS + partition);
            require(Arrays.equals(record.value(), body), "a message has changed");
            next = record.offset() + 1;
            read++;
          }
        }
      }
    }
    return read;
  }

  private static long cpuNanos(ProcessHandle process) {
    return process.info().totalCpuDuration().orElseThrow().toNanos();
  }

  private static void require(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalStateException(otherwise);
    }
  }
}
