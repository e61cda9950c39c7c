import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/**
 * Groups whose members disagree, or whose topic changes behind their back. Gantry skips nothing
 * silently. What RocketMQ skips depends on timing, so that is only reported.
 */
final class MixedGroups {
  private static final int CONSUMER_CONNECTIONS = 203;

  /** The part of the answer to that request which is read here. */
  public static final class Connections {
    public List<Map<String, Object>> connectionSet;
    public List<String> findings;
  }

  private MixedGroups() {}

  public static void aTagIsAddedInARollingUpgrade(Scenario s) throws Exception {
    s.setTopic(4);
    var inbox = new Inbox();
    var old = List.of(join(s, inbox, s.topic, "A"), join(s, inbox, s.topic, "A"));
    old.get(0).awaitQueues(0, 1);
    old.get(1).awaitQueues(2, 3);

    var owed = new CopyOnWriteArrayList<String>();
    var isUpgrading = new AtomicBoolean();
    var isDone = new AtomicBoolean();
    var load =
        Executors.newSingleThreadExecutor()
            .submit(
                () -> {
                  while (!isDone.get()) {
                    owed.addAll(sendToEachQueue(s, s.topic, "A"));
                    boolean isWanted = isUpgrading.get();
                    var ofB = sendToEachQueue(s, s.topic, "B");
                    owed.addAll(isWanted ? ofB : List.of());
                    Thread.sleep(100);
                  }
                  return null;
                });
    try {
      for (var member : old) {
        Thread.sleep(3000);
        member.leave();
        join(s, inbox, s.topic, "A || B");
        isUpgrading.set(true);
      }
      Thread.sleep(3000);
    } finally {
      isDone.set(true);
    }
    load.get();
    expectAll(s, inbox, owed);
  }

  public static void membersWithDifferentTopics(Scenario s) throws Exception {
    s.setTopic(4);
    var other = s.topic + "-other";
    Release.createTopic(s.broker.producer, "DefaultCluster", other, 4);
    s.awaitRoute(other);
    var inbox = new Inbox();
    var members = List.of(join(s, inbox, s.topic, "*"), join(s, inbox, other, "*"));
    Delivery.linger();
    var sent = sendToEachQueue(s, s.topic, "A");
    sent.addAll(sendToEachQueue(s, other, "A"));
    expectAll(s, inbox, sent);
    expectFinding(s, members.stream().map(member -> member.consumer.buildMQClientId()).toList());
  }

  public static void membersWithDifferentTags(Scenario s) throws Exception {
    s.setTopic(4);
    var inbox = new Inbox();
    var members = List.of(join(s, inbox, s.topic, "A"), join(s, inbox, s.topic, "B"));
    members.get(0).awaitQueues(0, 1);
    members.get(1).awaitQueues(2, 3);
    // A first round ends the pulls that the first member left at the queues that it gave up.
    sendToEachQueue(s, s.topic, "A");
    Delivery.linger();
    var ofA = sendToEachQueue(s, s.topic, "A");
    var ofB = sendToEachQueue(s, s.topic, "B");
    sendToEachQueue(s, s.topic, "unwanted");
    expectAll(s, inbox, List.of(ofA.get(0), ofA.get(1), ofB.get(2), ofB.get(3)));
    if (Broker.IS_GANTRY) {
      // Two of them are from the first round.
      var parked = Delivery.deadLetters(s, 6);
      var expected = List.of(ofA.get(2), ofA.get(3), ofB.get(0), ofB.get(1));
      Check.that(Inbox.bodies(parked).containsAll(expected), "the rest are dead letters");
      for (var message : parked) {
        Check.that(message.getProperty("DEAD_LETTER_REASON") != null, "each has its reason");
      }
    }
    expectFinding(s, members.stream().map(member -> member.consumer.buildMQClientId()).toList());
  }

  public static void twoConnectionsWithOneClientId(Scenario s) throws Exception {
    s.setTopic(4);
    var inbox = new Inbox();
    for (int i = 0; i < 2; i++) {
      var member =
          s.push(
              client -> {
                client.setInstanceName(s.topic);
                collect(client, inbox);
              });
      // The next one then gets connections of its own, as it would in another process.
      MQClientManager.getInstance().removeClientFactory(member.consumer.buildMQClientId());
    }
    Check.eventually(2, () -> connections(s).connectionSet.size(), "connections");
    Delivery.linger();
    expectAll(s, inbox, s.send(8));
    var listed = connections(s).connectionSet;
    var addresses = listed.stream().map(each -> (String) each.get("clientAddr")).toList();
    Check.equal(2L, addresses.stream().distinct().count(), "addresses");
    expectFinding(s, addresses);
  }

  public static void queuesAreAddedWhileAGroupIsStopped(Scenario s) throws Exception {
    s.setTopic(1);
    var member = s.push();
    member.inbox.expectExactly(s.send(3));
    Check.eventually(List.of(3L), s::committed, "the offset");
    member.leave();
    s.setTopic(4);
    var sent = s.send(12);
    s.push().inbox.expectExactly(sent);
  }

  private static Member join(Scenario s, Inbox inbox, String topic, String tags) throws Exception {
    return s.push(
        client -> {
          client.subscribe(topic, tags);
          collect(client, inbox);
        });
  }

  private static void collect(DefaultMQPushConsumer client, Inbox inbox) {
    MessageListenerConcurrently listener =
        (messages, context) -> {
          inbox.messages.addAll(messages);
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    client.registerMessageListener(listener);
  }

  private static List<String> sendToEachQueue(Scenario s, String topic, String tag)
      throws Exception {
    var bodies = new ArrayList<String>();
    for (int id = 0; id < 4; id++) {
      var message = s.nextMessage();
      message.setTopic(topic);
      message.setTags(tag);
      s.broker.producer.send(message, new MessageQueue(topic, Broker.NAME, id));
      bodies.add(Inbox.body(message));
    }
    return bodies;
  }

  private static void expectAll(Scenario s, Inbox inbox, Collection<String> owed) throws Exception {
    if (Broker.IS_GANTRY) {
      inbox.expectAtLeast(owed);
    } else {
      Thread.sleep(40_000);
      s.note("%d of %d never came".formatted(inbox.missing(owed).size(), owed.size()));
    }
  }

  /** Checks that Gantry reports the group with all these names. */
  private static void expectFinding(Scenario s, List<String> names) throws Exception {
    if (Broker.IS_GANTRY) {
      var findings = connections(s).findings;
      Check.that(
          names.stream().allMatch(String.join(" ", findings)::contains),
          "%s name %s".formatted(findings, names));
    }
  }

  private static Connections connections(Scenario s) throws Exception {
    var json = Delivery.request(s, CONSUMER_CONNECTIONS, Map.of("consumerGroup", s.group));
    return RemotingSerializable.fromJson(json, Connections.class);
  }
}
