import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Phaser;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** A broker under test, and the clients that its scenarios share to set up and to look on. */
final class Broker {
  static final String NAME = "broker-a";

  /** False against the real RocketMQ. Each use marks a place where Gantry differs on purpose. */
  static final boolean IS_GANTRY = !"rocketmq".equals(System.getenv("BROKER"));

  final String nameServer;
  final String address;

  /** How many broker names there are. Scenarios make their topics under the first. */
  final int names;

  final DefaultMQAdminExt admin = new DefaultMQAdminExt(Check.PATIENCE_MS);
  final DefaultMQProducer producer = new DefaultMQProducer("shared");
  final DefaultMQPullConsumer reader = new DefaultMQPullConsumer("shared");

  /** Lets scenarios take their last steps before the restart together. */
  final Phaser ready = new Phaser();

  /** Has the harness restart the broker when all scenarios that still run have arrived. */
  final Phaser restart =
      new Phaser() {
        @Override
        protected boolean onAdvance(int phase, int scenarios) {
          if (scenarios > 0) {
            System.out.println("RESTART");
            Check.that(Check.unchecked(System.in::read) == '\n', "the harness restarts the broker");
            Check.unchecked(Broker.this::awaitNewConnections);
          }
          return false;
        }
      };

  Broker(String nameServer) throws Exception {
    this.nameServer = nameServer;
    for (var client : List.of(admin, producer, reader)) {
      client.setNamesrvAddr(nameServer);
      client.setInstanceName("shared-" + nameServer);
      client.setMqClientApiTimeout(Check.PATIENCE_MS);
    }
    producer.setSendMsgTimeout(Check.PATIENCE_MS);
    admin.start();
    producer.start();
    reader.start();
    // A question about offsets may wait behind every scenario's topic, on the shared connection.
    connections().getMQAdminImpl().setTimeoutMillis(Check.PATIENCE_MS);
    var brokers = admin.examineBrokerClusterInfo().getBrokerAddrTable();
    address = brokers.getOrDefault(NAME, brokers.values().iterator().next()).selectBrokerAddr();
    names = brokers.size();
  }

  /** A busy client may not have seen yet that its old ones are closed, and would write to them. */
  private Void awaitNewConnections() throws Exception {
    Callable<Boolean> answers =
        () -> {
          try {
            admin.examineBrokerClusterInfo();
            admin.fetchBrokerRuntimeStats(address);
            return true;
          } catch (RemotingException stale) {
            return false;
          }
        };
    Check.eventually(true, answers, "the restarted broker answers");
    return null;
  }

  /** The connections beneath the shared clients. */
  MQClientInstance connections() {
    return MQClientManager.getInstance().getOrCreateMQClientInstance(producer);
  }
}
