import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Carries out the commands that tests/README.md describes. */
public final class Agent {
  private static final Gson JSON =
      new GsonBuilder()
          .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
          .create();
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

  private final Map<Integer, Producer> producers = new ConcurrentHashMap<>();
  private final Map<Integer, SimpleConsumer> simpleConsumers = new ConcurrentHashMap<>();
  private final Map<Integer, BlockingQueue<Seen>> listeners = new ConcurrentHashMap<>();
  private final Map<Integer, MessageView> received = new ConcurrentHashMap<>();
  private final Map<Integer, CompletableFuture<ConsumeResult>> verdicts = new ConcurrentHashMap<>();
  private final AtomicInteger deliveries = new AtomicInteger();

  private record Command(
      int id,
      String op,
      int client,
      String endpoints,
      String user,
      String secret,
      String topic,
      String group,
      String filter,
      List<String> liteTopics,
      String body,
      String tag,
      List<String> keys,
      Map<String, String> properties,
      String messageGroup,
      Long deliverAt,
      String liteTopic,
      Integer priority,
      String transaction,
      String handle,
      int delivery,
      int seconds) {}

  private record Seen(
      int delivery,
      String messageId,
      String body,
      String tag,
      Collection<String> keys,
      Map<String, String> properties,
      String messageGroup,
      int attempt) {}

  public static void main(String[] arguments) throws IOException {
    var agent = new Agent();
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    input
        .lines()
        .forEach(
            line -> new Thread(() -> agent.answer(JSON.fromJson(line, Command.class))).start());
    Runtime.getRuntime().halt(0);
  }

  private void answer(Command command) {
    Map<String, Object> reply;
    try {
      reply = Map.of("id", command.id, "result", run(command));
    } catch (Exception error) {
      var causes = new StringBuilder();
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        causes.append(cause).append("; ");
      }
      reply = Map.of("id", command.id, "error", causes.toString());
    }
    System.out.writeBytes((JSON.toJson(reply) + "\n").getBytes(UTF_8));
  }

  private Object run(Command it) throws Exception {
    var simple = simpleConsumers.get(it.client);
    switch (it.op) {
      case "producer" ->
          producers.put(
              it.id,
              PROVIDER
                  .newProducerBuilder()
                  .setClientConfiguration(configuration(it))
                  .setTopics(it.topic)
                  .setTransactionChecker(
                      view ->
                          body(view).startsWith("commit")
                              ? TransactionResolution.COMMIT
                              : TransactionResolution.ROLLBACK)
                  .build());
      case "simple" ->
          simpleConsumers.put(
              it.id,
              PROVIDER
                  .newSimpleConsumerBuilder()
                  .setClientConfiguration(configuration(it))
                  .setConsumerGroup(it.group)
                  .setSubscriptionExpressions(Map.of(it.topic, new FilterExpression(it.filter)))
                  .setAwaitDuration(Duration.ofSeconds(1))
                  .build());
      case "push" ->
          PROVIDER
              .newPushConsumerBuilder()
              .setClientConfiguration(configuration(it))
              .setConsumerGroup(it.group)
              .setSubscriptionExpressions(Map.of(it.topic, new FilterExpression(it.filter)))
              .setMessageListener(listener(it.id))
              .build();
      case "lite" -> {
        var consumer =
            PROVIDER
                .newLitePushConsumerBuilder()
                .setClientConfiguration(configuration(it))
                .setConsumerGroup(it.group)
                .bindTopic(it.topic)
                .setMessageListener(listener(it.id))
                .build();
        for (var name : it.liteTopics) {
          consumer.subscribeLite(name);
        }
      }
      case "send" -> {
        var receipt = send(it);
        return Map.of(
            "message_id", receipt.getMessageId().toString(), "handle", receipt.getRecallHandle());
      }
      case "recall" -> producers.get(it.client).recallMessage(it.topic, it.handle);
      case "receive" -> {
        if (simple != null) {
          return simple.receive(16, Duration.ofSeconds(30)).stream().map(this::seen).toList();
        }
        var seen = listeners.get(it.client).poll(1, TimeUnit.SECONDS);
        return seen == null ? List.of() : List.of(seen);
      }
      case "ack" -> simple.ack(received.get(it.delivery));
      case "change" ->
          simple.changeInvisibleDuration(received.get(it.delivery), Duration.ofSeconds(it.seconds));
      case "succeed" -> verdicts.get(it.delivery).complete(ConsumeResult.SUCCESS);
      case "fail" -> verdicts.get(it.delivery).complete(ConsumeResult.FAILURE);
      default -> throw new IllegalArgumentException(it.op);
    }
    return it.id;
  }

  private SendReceipt send(Command it) throws Exception {
    var message = PROVIDER.newMessageBuilder().setTopic(it.topic).setBody(it.body.getBytes(UTF_8));
    if (it.tag != null) {
      message.setTag(it.tag).setKeys(it.keys.toArray(String[]::new));
      it.properties.forEach(message::addProperty);
    }
    if (it.messageGroup != null) {
      message.setMessageGroup(it.messageGroup);
    }
    if (it.deliverAt != null) {
      message.setDeliveryTimestamp(it.deliverAt * 1000);
    }
    if (it.liteTopic != null) {
      message.setLiteTopic(it.liteTopic);
    }
    if (it.priority != null) {
      message.setPriority(it.priority);
    }
    var producer = producers.get(it.client);
    if (it.transaction == null) {
      return producer.send(message.build());
    }
    var transaction = producer.beginTransaction();
    var receipt = producer.send(message.build(), transaction);
    if (it.transaction.equals("commit")) {
      transaction.commit();
    } else if (it.transaction.equals("rollback")) {
      transaction.rollback();
    }
    return receipt;
  }

  private MessageListener listener(int client) {
    var queue = listeners.computeIfAbsent(client, key -> new LinkedBlockingQueue<>());
    return view -> {
      var seen = seen(view);
      var verdict = verdicts.computeIfAbsent(seen.delivery, key -> new CompletableFuture<>());
      queue.add(seen);
      return verdict.join();
    };
  }

  private Seen seen(MessageView view) {
    int delivery = deliveries.incrementAndGet();
    received.put(delivery, view);
    return new Seen(
        delivery,
        view.getMessageId().toString(),
        body(view),
        view.getTag().orElse(null),
        new ArrayList<>(view.getKeys()),
        view.getProperties(),
        view.getMessageGroup().orElse(null),
        view.getDeliveryAttempt());
  }

  private static String body(MessageView view) {
    return UTF_8.decode(view.getBody()).toString();
  }

  private static ClientConfiguration configuration(Command it) {
    var builder = ClientConfiguration.newBuilder().setEndpoints(it.endpoints);
    if (it.user != null) {
      builder.setCredentialProvider(new StaticSessionCredentialsProvider(it.user, it.secret));
    }
    return builder.build();
  }
}
