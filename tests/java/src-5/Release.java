import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** What the 5.x client keeps in another place than the other release does. */
final class Release {
  static final MessageModel BROADCASTING = MessageModel.BROADCASTING;

  static final List<CompressionType> CODECS = List.of(CompressionType.values());

  /** The delivery scenarios that only this release supports. */
  static final Suite DELIVERY =
      new Suite(List.of(Popping.class, Rescheduling.class), List.of(PopRestarts.class));

  /** The suites that only this release has. */
  static final Map<String, Suite> SUITES =
      Map.of(
          "copying",
          new Suite(List.of(Migrations.Copying.class), List.of()),
          "joining",
          new Suite(List.of(Migrations.Joining.class), List.of()));

  static final boolean IS_5 = true;

  public static final class GroupConfig extends SubscriptionGroupConfig {}

  private Release() {}

  static void createTopic(DefaultMQProducer client, String cluster, String topic, int queues)
      throws Exception {
    client.createTopic(cluster, topic, queues, null);
  }

  static void deleteRoute(Broker broker, String topic) throws Exception {
    broker.admin.deleteTopicInNameServer(Set.of(broker.nameServer), topic);
  }

  static void compressWith(DefaultMQProducer producer, CompressionType codec) {
    producer.setCompressType(codec);
  }
}
