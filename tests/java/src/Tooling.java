import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageClientExt;

/** The commands of mqadmin, and what the dashboard and the exporter ask beyond them. */
final class Tooling {
  private Tooling() {}

  public static void theBrokerIsShown(Scenario s) throws Exception {
    s.setTopic(1);
    s.send(3);
    Mqadmin.expect(s, "clusterList", "DefaultCluster broker-a 0 " + s.broker.address + " V5_5_1");
    Mqadmin.expect(s, "clusterList -m", "broker-a \\d+ \\d+ [1-9]\\d* \\d+");
    Mqadmin.expect(
        s, "brokerStatus -b $B", "putMessageTimesTotal : [1-9]", "commitLogMaxOffset : [1-9]");
    Mqadmin.expect(
        s, "getBrokerConfig -c $C", "fileReservedTime = 72 ", "flushDiskType = SYNC_FLUSH");
    Mqadmin.expect(s, "getNamesrvConfig", "orderMessageEnable = false");
  }

  public static void topicsAreManaged(Scenario s) throws Exception {
    Mqadmin.expect(s, "updateTopic -c $C -t $T -r 2 -w 2 -o true", "success");
    Mqadmin.expect(s, "updateTopic -b $B -t $T -r 3 -w 3 -o true", "success");
    Check.equal(
        "broker-a:3", s.broker.admin.getKVConfig("ORDER_TOPIC_CONFIG", s.topic), "its order");
    Mqadmin.expect(s, "topicList", s.topic);
    Mqadmin.expect(s, "topicRoute -t $T", "\"readQueueNums\": ?3");
    Mqadmin.expect(s, "sendMessage -t $T -p hello -b broker-a -i 1", "broker-a 1 SEND_OK");
    Mqadmin.expect(s, "topicStatus -t $T", "broker-a 0 0 0 broker-a 1 0 1 20\\d\\d-");
    Mqadmin.expect(s, "updateTopicPerm -c $C -t $T -p 4", "from 6 to 4");
    Check.equal(
        Check.NO_PERMISSION,
        Check.codeOf(() -> s.broker.producer.send(s.nextMessage(), s.queue(0))),
        "a send");
    Mqadmin.expect(s, "printMsg -t $T", "BODY: hello");
    Mqadmin.expect(s, "exportMetadata -c $C -f exported", "success");
    var exported = Files.readString(Path.of("exported/metadata.json"));
    Check.that(
        exported.contains(s.topic) && !exported.contains("TBW102"), "users' topics are exported");
    Mqadmin.expect(s, "deleteTopic -c $C -t $T", "from NameServer success");
    Check.equal(Check.TOPIC_NOT_EXIST, Check.codeOf(s::route), "the route");
  }

  public static void groupsAreManaged(Scenario s) throws Exception {
    s.setTopic(1);
    var sent = s.send(2);
    Mqadmin.expect(s, "updateSubGroup -c $C -g $G -s false -r 5", "success");
    Mqadmin.expect(s, "getConsumerConfig -g $G", "consumeEnable = false", "retryMaxTimes = 5");
    var member = s.push();
    member.awaitQueues(0);
    Thread.sleep(1000);
    Check.equal(List.of(), member.inbox.messages, "what a paused group gets");
    Mqadmin.expect(s, "updateSubGroup -c $C -g $G -s true", "success");
    member.inbox.expectExactly(sent);
    member.leave();
    if (Release.IS_5) {
      Mqadmin.expect(s, "setConsumeMode -c $C -t $T -g $G -m POP -q 1", "success");
    }
    Mqadmin.expect(s, "deleteSubGroup -c $C -g $G -r true", "delete subscription group");
    var groups = s.broker.admin.getAllSubscriptionGroup(s.broker.address, Check.PATIENCE_MS);
    Check.that(!groups.getSubscriptionGroupTable().containsKey(s.group), "the group is gone");
  }

  public static void progressIsShown(Scenario s) throws Exception {
    s.setTopic(2);
    var member = s.push();
    member.inbox.expectExactly(s.send(6));
    awaitCommitted(s, member, List.of(3L, 3L));
    var client = member.consumer.buildMQClientId();
    Mqadmin.expect(
        s, "consumerConnection -g $G", client + " 127.0.0.1:\\d+ JAVA", s.topic + " \\*");
    Mqadmin.expect(s, "consumerStatus -g $G -i " + client, "#Consumer MQ Detail#.*" + s.topic);
    Mqadmin.expect(
        s, "consumerProgress -g $G -s true", s.topic + " broker-a 1 3 3 " + client.split("@")[0]);
    Mqadmin.expectFailure(s, "consumerStatus -g $G -i nobody", "is not online");
    member.leave();
    s.send(3);
    Mqadmin.expect(s, "consumerProgress -g $G", s.topic + " broker-a 0 5 3 2 ", "Diff Total: 3");
    Mqadmin.expect(s, "consumerProgress", s.group + " 0 OFFLINE \\d+ 3");
    Mqadmin.expect(s, "brokerConsumeStats -b $B", s.topic + " " + s.group + " broker-a 1 4 3 1 20");
    Mqadmin.expect(s, "statsAll -t $T", s.group + " 3 [.\\d]+ [.\\d]+ 9 6");
    Mqadmin.expect(s, "topicList -c", "DefaultCluster " + s.topic + " " + s.group);
    Mqadmin.expect(s, "cloneGroupOffset -s $G -d $G-twin -t $T", "success");
    Mqadmin.expect(s, "consumerProgress -g $G-twin", "Diff Total: 3");
  }

  public static void producersAreShown(Scenario s) throws Exception {
    s.setTopic(1);
    var producer = s.producer(defaults -> {});
    s.introduce(producer);
    var client = producer.buildMQClientId();
    Mqadmin.expect(s, "producerConnection -g $G -t $T", client + " 127.0.0.1:\\d+ JAVA");
    Mqadmin.expect(s, "producer -b $B", s.group + "\\) instance : .*" + client);
    producer.shutdown();
    Mqadmin.expectFailure(s, "producerConnection -g $G -t $T", "not online");
  }

  public static void messagesAreFoundAndTracked(Scenario s) throws Exception {
    s.setTopic(1);
    var member = s.push(consumer -> consumer.subscribe(s.topic, "wanted"));
    var message = s.nextMessage();
    message.setKeys("order-7");
    message.setTags("other");
    var filtered = s.broker.producer.send(message);
    var body = s.sendTagged("wanted");
    member.inbox.expectExactly(List.of(body));
    awaitCommitted(s, member, List.of(2L));
    var taken = (MessageClientExt) member.inbox.messages.get(0);
    Mqadmin.expect(s, "queryMsgByKey -t $T -k order-7", filtered.getMsgId() + " 0 0");
    Mqadmin.expect(s, "queryMsgByOffset -t $T -b broker-a -i 0 -o 1", "Tags: \\[wanted]");
    Mqadmin.expect(
        s,
        "queryMsgByUniqueKey -t $T -i " + filtered.getMsgId(),
        "trackType=CONSUMED_BUT_FILTERED");
    var byId = "queryMsgById " + (Release.IS_5 ? "-t $T " : "") + "-i " + taken.getOffsetMsgId();
    Mqadmin.expect(s, byId, s.group + ", trackType=CONSUMED,");
    Mqadmin.expect(s, byId + " -g $G -d " + member.consumer.buildMQClientId(), "CR_SUCCESS");
    member.inbox.expectExactly(List.of(body, body));
  }

  public static void aTraceIsFound(Scenario s) throws Exception {
    s.setTopic(1);
    var producer = s.connect(new DefaultMQProducer(s.group, true, null));
    producer.start();
    s.atEnd(producer::shutdown);
    var line = "queryMsgTraceById -i " + producer.send(s.nextMessage()).getMsgId();
    Check.eventually(
        true, () -> Mqadmin.run(s, line).contains("Pub " + s.group), "the trace is shown");
  }

  public static void theDashboardAndTheExporterGetTheirFigures(Scenario s) throws Exception {
    s.setTopic(1);
    var member =
        s.push(
            consumer ->
                consumer.registerMessageListener(
                    (MessageListenerConcurrently)
                        (messages, context) -> {
                          context.setDelayLevelWhenNextConsume(-1);
                          return ConsumeConcurrentlyStatus.RECONSUME_LATER;
                        }));
    s.send(2);
    awaitCommitted(s, member, List.of(2L));
    var admin = s.broker.admin;
    var reader = s.topic + "@" + s.group;
    for (var stats :
        List.of(
            List.of("TOPIC_PUT_NUMS", s.topic),
            List.of("GROUP_GET_NUMS", reader),
            List.of("SNDBCK_PUT_NUMS", reader))) {
      var day =
          admin.viewBrokerStatsData(s.broker.address, stats.get(0), stats.get(1)).getStatsDay();
      Check.equal(2L, day.getSum(), stats.get(0));
      Check.that(day.getTps() > 0, stats.get(0) + " has a rate");
    }
    for (var stats :
        List.of(
            List.of("TOPIC_PUT_SIZE", s.topic),
            List.of("GROUP_GET_SIZE", reader),
            List.of("BROKER_PUT_NUMS", "DefaultCluster"),
            List.of("BROKER_GET_NUMS", "DefaultCluster"))) {
      var hour =
          admin.viewBrokerStatsData(s.broker.address, stats.get(0), stats.get(1)).getStatsHour();
      Check.that(hour.getSum() >= 2, stats.get(0) + " has counted");
    }
    Check.equal(
        1,
        Check.codeOf(() -> admin.viewBrokerStatsData(s.broker.address, "TOPIC_PUT_NUMS", "none")),
        "no topic");
    Check.equal(Set.of(s.group), admin.queryTopicConsumeByWho(s.topic).getGroupList(), "readers");
    var system = s.broker.connections().getMQClientAPIImpl().getSystemTopicList(Check.PATIENCE_MS);
    Check.that(
        system.getTopicList().containsAll(Set.of("TBW102", "DefaultCluster")), "system topics");

    var status = admin.fetchBrokerRuntimeStats(s.broker.address).getTable();
    for (var key :
        List.of(
            "putTps",
            "getFoundTps",
            "getMissTps",
            "getTotalTps",
            "getTransferredTps",
            "getTransferedTps")) {
      Check.that(status.get(key).matches("[.\\d]+ [.\\d]+ [.\\d]+"), key + " is three rates");
    }
    for (var key :
        List.of(
            "msgPutTotalTodayNow",
            "msgGetTotalTodayNow",
            "bootTimestamp",
            "earliestMessageTimeStamp",
            "putMessageSizeTotal")) {
      Check.that(Long.parseLong(status.get(key)) >= 2, key + " is a count");
    }
    Check.that(
        status.get("commitLogDirCapacity").matches("Total : [.\\d]+ GiB, Free : [.\\d]+ GiB\\."),
        "capacity");
  }

  /** Waits for these offsets, without waiting for the member's timer to send them. */
  static void awaitCommitted(Scenario s, Member member, List<Long> offsets) throws Exception {
    Check.eventually(
        offsets,
        () -> {
          member.consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
          return s.committed();
        },
        "committed offsets");
  }
}
