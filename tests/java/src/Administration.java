import java.util.List;
import java.util.Set;
import org.apache.rocketmq.common.constant.PermName;

/** Topics and groups through the API beneath mqadmin, and the effect of their settings. */
final class Administration {
  private Administration() {}

  public static void theClusterHasItsBroker(Scenario s) throws Exception {
    s.assumeOneName();
    var admin = s.broker.admin;
    var clusters = admin.examineBrokerClusterInfo().getClusterAddrTable();
    Check.equal(Set.of(Broker.NAME), clusters.get("DefaultCluster"), "broker names");

    // This older call finds the brokers through the route of the cluster's name.
    Release.createTopic(s.broker.producer, "DefaultCluster", s.topic, 5);
    s.awaitRoute(s.topic);
    Check.equal(List.of(5, 5, Scenario.READ_WRITE), s.route(), "route");
  }

  public static void topicsAreCreatedUpdatedListedAndDeleted(Scenario s) throws Exception {
    var admin = s.broker.admin;
    Check.that(!admin.fetchAllTopicList().getTopicList().contains(s.topic), "it is new");
    s.setTopic(2);
    Check.that(admin.fetchAllTopicList().getTopicList().contains(s.topic), "it is listed");
    var sent = s.send(1);

    s.setTopic(6);
    var all = admin.getAllTopicConfig(s.broker.address, Check.PATIENCE_MS).getTopicConfigTable();
    for (var config :
        List.of(all.get(s.topic), admin.examineTopicConfig(s.broker.address, s.topic))) {
      Check.equal(
          List.of(s.topic, 6, 6, Scenario.READ_WRITE),
          List.of(
              config.getTopicName(),
              config.getReadQueueNums(),
              config.getWriteQueueNums(),
              config.getPerm()),
          "settings");
    }
    Check.equal(sent, Inbox.bodies(s.awaitStored(s.queue(0), 1)), "messages after an update");

    admin.deleteTopicInBroker(Set.of(s.broker.address), s.topic);
    Check.eventually(Check.TOPIC_NOT_EXIST, () -> deleteRoute(s), "the route after the deletion");
    Check.that(!admin.fetchAllTopicList().getTopicList().contains(s.topic), "it is not listed");
    Check.equal(Check.TOPIC_NOT_EXIST, Check.codeOf(() -> s.stored(s.queue(0))), "a pull");

    s.setTopic(1);
    var again = s.send(1);
    Check.equal(again, Inbox.bodies(s.awaitStored(s.queue(0), 1)), "a new topic of that name");
  }

  public static void groupsAreCreatedUpdatedListedAndDeleted(Scenario s) throws Exception {
    var admin = s.broker.admin;
    Check.that(!groupNames(s).contains(s.group), "it is new");
    for (int retries : List.of(3, 7)) {
      s.setGroup(
          config -> {
            config.setRetryMaxTimes(retries);
            config.setConsumeBroadcastEnable(retries == 3);
          });
      var stored = admin.examineSubscriptionGroupConfig(s.broker.address, s.group);
      Check.equal(retries, stored.getRetryMaxTimes(), "retries");
      Check.equal(retries == 3, stored.isConsumeBroadcastEnable(), "broadcast");
    }
    Check.that(groupNames(s).contains(s.group), "it is listed");
    admin.deleteSubscriptionGroup(s.broker.address, s.group, true);
    Check.that(!groupNames(s).contains(s.group), "it is not listed");
  }

  public static void aConsumerCreatesItsGroupAndRetryTopic(Scenario s) throws Exception {
    s.setTopic(1);
    s.push().awaitQueues(0);
    Check.that(groupNames(s).contains(s.group), "the group is listed");
    s.awaitRoute("%RETRY%" + s.group);
  }

  public static void topicPermissionsHoldForClientsThatKnowTheRoute(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(1);
    s.awaitStored(s.queue(0), 1);

    s.setTopic(1, PermName.PERM_WRITE);
    Check.equal(Check.NO_PERMISSION, Check.codeOf(() -> s.stored(s.queue(0))), "a pull");
    sent.addAll(s.send(1));

    s.setTopic(1, PermName.PERM_READ);
    Check.equal(sent, Inbox.bodies(s.awaitStored(s.queue(0), 2)), "a read-only topic's messages");
    // Gantry checks each send. RocketMQ relies on the producer's noticing the changed route.
    Check.equal(
        Broker.IS_GANTRY ? Check.NO_PERMISSION : 0, Check.codeOf(() -> s.send(1)), "a send");
  }

  public static void aDisabledGroupGetsNothingUntilEnabled(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(3);
    s.awaitStored(s.queue(0), 3);
    s.setGroup(config -> config.setConsumeEnable(false));
    var consumer = s.pull(defaults -> {});
    var refusal = Check.codeOf(() -> consumer.pull(s.queue(0), "*", 0, 32));
    Check.equal(Check.NO_PERMISSION, refusal, "a pull");

    s.setGroup(config -> config.setConsumeEnable(true));
    var pulled = consumer.pull(s.queue(0), "*", 0, 32).getMsgFoundList();
    Check.equal(sent, Inbox.bodies(pulled), "bodies");
  }

  /** Deletes the route and looks it up. A late report from RocketMQ's broker can bring it back. */
  private static int deleteRoute(Scenario s) throws Exception {
    Release.deleteRoute(s.broker, s.topic);
    return Check.codeOf(s::route);
  }

  private static Set<String> groupNames(Scenario s) throws Exception {
    var groups = s.broker.admin.getAllSubscriptionGroup(s.broker.address, Check.PATIENCE_MS);
    return groups.getSubscriptionGroupTable().keySet();
  }
}
