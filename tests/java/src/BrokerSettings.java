import org.apache.rocketmq.common.message.Message;

/** Changes to the whole broker, which therefore has no other scenario. */
final class BrokerSettings {
  private BrokerSettings() {}

  public static void settingsTakeEffectAndLast(Scenario s) throws Exception {
    s.setTopic(1);
    var update = "updateBrokerConfig -c $C -k ";
    Mqadmin.expectFailure(s, update + "maxMesageSize -v 1", "did you mean maxMessageSize");
    Mqadmin.expectFailure(s, update + "fileReservedTime -v 0", "longer than zero");
    Mqadmin.expectFailure(s, update + "storePathRootDir -v /tmp", "no setting that can change");
    Mqadmin.expect(s, update + "maxMessageSize -v 100", "success");
    Mqadmin.expect(s, update + "fileReservedTime -v 5", "success");
    Mqadmin.expect(s, update + "autoCreateTopicEnable -v false", "success");
    Mqadmin.expect(s, "wipeWritePerm -b broker-a", "OK, [1-9]");
    checkSettings(s);
    s.restartBroker();
    Check.eventually(true, () -> Mqadmin.run(s, "topicList").contains(s.topic), "it is back");
    checkSettings(s);

    Mqadmin.expect(s, "addWritePerm -b broker-a", "OK, [1-9]");
    Check.equal(Scenario.READ_WRITE, s.route().get(2), "the route's permission");
    Mqadmin.expect(s, update + "brokerPermission -v 4", "success");
    Check.equal(4, s.route().get(2), "the route's permission");
    Check.equal(Check.NO_PERMISSION, Check.codeOf(() -> s.send(1)), "a send to a read-only broker");
    Check.equal(2, s.stored(s.queue(0)).size(), "messages that can be read");
  }

  private static void checkSettings(Scenario s) throws Exception {
    Mqadmin.expect(s, "getBrokerConfig -b $B", "fileReservedTime = 5 ", "maxMessageSize = 100 ");
    Check.equal(4, s.route().get(2), "a drained broker's permission");
    // A producer that has not seen the route yet gets no error.
    s.send(1);
    var large = new Message(s.topic, new byte[101]);
    Check.equal(
        Check.MESSAGE_ILLEGAL,
        Check.codeOf(() -> s.broker.producer.send(large, s.queue(0))),
        "a large send");
    Check.equal(
        Check.TOPIC_NOT_EXIST,
        Check.codeOf(() -> s.broker.admin.examineTopicRouteInfo("TBW102")),
        "the template");
  }
}
