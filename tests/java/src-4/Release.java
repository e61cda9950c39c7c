import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.common.subscription.SubscriptionGroupConfig;

/** What the 4.x client keeps in another place than the other release does. */
final class Release {
  static final MessageModel BROADCASTING = MessageModel.BROADCASTING;

  /** This release can change its codec only for the whole JVM. */
  static final List<CompressionType> CODECS = List.of(CompressionType.ZLIB);

  /** The delivery scenarios that only this release supports. */
  static final Suite DELIVERY = new Suite(List.of(TimedTransactions.class), List.of());

  /** The suites that only this release has. */
  static final Map<String, Suite> SUITES = Map.of();

  static final boolean IS_5 = false;

  public static final class GroupConfig extends SubscriptionGroupConfig {}

  private Release() {}

  static void createTopic(DefaultMQProducer client, String cluster, String topic, int queues)
      throws Exception {
    client.createTopic(cluster, topic, queues);
  }

  static void deleteRoute(Broker broker, String topic) throws Exception {
    broker.admin.deleteTopicInNameServer(Set.of(broker.nameServer), topic, "DefaultCluster");
  }

  static void compressWith(DefaultMQProducer producer, CompressionType codec) {
    producer.getDefaultMQProducerImpl().setCompressType(codec);
  }
}
