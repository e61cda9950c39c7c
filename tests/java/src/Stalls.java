import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/**
 * Clients with their default settings, which print every outcome until the input ends. {@code
 * CASES} lists the clusters, each as NAME=NAME_SERVERS.
 */
record Stalls(String name, String nameServers, Loops loops) {
  private static final int PAUSE_MS = 200;

  static boolean run() throws Exception {
    var loops = new Loops();
    for (var entry : System.getenv("CASES").split(" ")) {
      var parts = entry.split("=");
      new Stalls(parts[0], parts[1], loops).start();
    }
    System.in.readAllBytes();
    return true;
  }

  private void start() throws Exception {
    var plain = connect(new DefaultMQProducer("plain"), "plain");
    plain.start();
    report("plain", () -> plain.send(message("plain")));

    var ordered = connect(new DefaultMQProducer("ordered"), "ordered");
    ordered.start();
    for (int key = 0; key < 3; key++) {
      int index = key;
      report(
          "ordered/" + key,
          () -> ordered.send(message("ordered"), (queues, sent, none) -> queues.get(index), null));
    }

    var group = "java-" + ProcessHandle.current().pid();
    var consumer = connect(new DefaultMQPushConsumer(group), "consumer");
    MessageListenerConcurrently listener =
        (messages, context) -> {
          print("consumer/" + context.getMessageQueue().getBrokerName(), "ok");
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.subscribe("feed", "*");
    consumer.registerMessageListener(listener);
    consumer.start();
  }

  private void report(String stream, Check.Action send) {
    loops.repeat(
        PAUSE_MS,
        () -> {
          try {
            send.run();
            print(stream, "ok");
          } catch (Exception failure) {
            print(stream, "failed " + failure.toString().replace('\n', ' '));
          }
        });
  }

  private void print(String stream, String outcome) {
    System.out.println(name + " " + stream + " " + outcome);
  }

  private static Message message(String topic) {
    return new Message(topic, new byte[100]);
  }

  private <T extends ClientConfig> T connect(T client, String role) {
    client.setNamesrvAddr(nameServers);
    client.setInstanceName(name + "-" + role + "-" + ProcessHandle.current().pid());
    return client;
  }
}
