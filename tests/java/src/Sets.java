import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Two sets of nodes that share their routes. The harness gives one name server of each. */
final class Sets {
  private Sets() {}

  public static void bothSetsCarryOneTopic(Scenario s) throws Exception {
    var names = List.of("broker-a", "broker-b", "broker-c", "broker-d", "broker-e", "broker-f");
    var cluster = s.broker.admin.examineBrokerClusterInfo();
    var listed = new TreeSet<>(cluster.getClusterAddrTable().get("DefaultCluster"));
    Check.equal(names, List.copyOf(listed), "the cluster's broker names");
    for (var broker : cluster.getBrokerAddrTable().values()) {
      s.broker.admin.createAndUpdateTopicConfig(
          broker.selectBrokerAddr(), new TopicConfig(s.topic, 1, 1, Scenario.READ_WRITE));
    }
    Check.eventually(
        names.size(),
        () -> s.broker.admin.examineTopicRouteInfo(s.topic).getQueueDatas().size(),
        "names in the route");

    var producer = s.producer(defaults -> {});
    var bodies = new ArrayList<String>();
    var used = new TreeSet<String>();
    for (int i = 0; i < 5 * names.size(); i++) {
      var message = s.nextMessage();
      used.add(producer.send(message).getMessageQueue().getBrokerName());
      bodies.add(Inbox.body(message));
    }
    Check.equal(names, List.copyOf(used), "the names that took messages");

    var member =
        s.push(
            consumer -> {
              consumer.setNamesrvAddr(System.getenv("RESTARTED_NAMESRV_ADDR"));
              consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            });
    member.inbox.expectExactly(bodies);
  }
}
