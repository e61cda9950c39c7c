import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.common.message.Message;

/** Each of the doctor's problems is staged, named with its client, and mended where it says how. */
final class Diagnoses {
  private Diagnoses() {}

  public static void mixedSubscriptions(Scenario s) throws Exception {
    s.setTopic(2);
    var paid = s.push(consumer -> consumer.subscribe(s.topic, "paid"));
    var shipped = s.push(consumer -> consumer.subscribe(s.topic, "shipped"));
    var finding = Gantry.awaitFinding(s, "mixed_subscriptions", any -> true);
    Check.equal(List.of(id(paid), id(shipped)), finding.clients, "clients");
    Check.that(finding.problem.contains(id(paid) + " to " + s.topic + " \"paid\""), "the filter");
  }

  public static void duplicateClientIds(Scenario s) throws Exception {
    s.setTopic(2);
    var first = s.push();
    // One JVM gives clients of one id one connection, unless it has forgotten the first.
    MQClientManager.getInstance().removeClientFactory(id(first));
    s.push(consumer -> consumer.setInstanceName(first.consumer.getInstanceName()));
    var finding = Gantry.awaitFinding(s, "duplicate_client_id", any -> true);
    Check.equal(List.of(id(first)), finding.clients, "clients");
  }

  public static void aStuckOrderedQueue(Scenario s) throws Exception {
    s.setTopic(1);
    var bodies = s.send(3);
    var poison = s.awaitStored(s.queue(0), 3).get(1).getMsgId();
    var done = new Inbox();
    MessageListenerOrderly choke =
        (messages, context) -> {
          if (messages.get(0).getMsgId().equals(poison)) {
            return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
          }
          done.messages.addAll(messages);
          return ConsumeOrderlyStatus.SUCCESS;
        };
    var member = s.push(consumer -> consumer.registerMessageListener(choke));
    var finding = Gantry.awaitFinding(s, "stuck_queue", it -> it.problem.contains(poison));
    Check.equal(List.of(id(member)), finding.clients, "clients");
    Check.equal(List.of("stored", "delivered"), Gantry.history(s, poison), "its history");

    Gantry.applyFix(s, finding);
    done.expectExactly(List.of(bodies.get(0), bodies.get(2)));
    var history = List.of("stored", "dead_lettered", "dead_lettered");
    Check.equal(history, Gantry.history(s, poison), "its history");
  }

  public static void moreConsumersThanQueues(Scenario s) throws Exception {
    s.setTopic(1);
    var members = List.of(s.push(), s.push());
    members.get(0).awaitQueues(0);
    members.get(1).awaitQueues();
    var idle = List.of(id(members.get(1)));
    Gantry.awaitFinding(s, "more_consumers_than_queues", it -> it.clients.equals(idle));
  }

  public static void aRebalanceStorm(Scenario s) throws Exception {
    s.setTopic(2);
    var steady = s.push();
    var ids = new ArrayList<String>();
    for (int i = 0; i < 10; i++) {
      var flapping = s.push(consumer -> consumer.setInstanceName("flapping"));
      ids.add(id(flapping));
      flapping.leave();
    }
    var finding = Gantry.awaitFinding(s, "rebalance_storm", any -> true);
    Check.equal(ids.subList(0, 1), finding.clients, "who left, which is not " + id(steady));
  }

  public static void aHotQueue(Scenario s) throws Exception {
    s.setTopic(4);
    s.send(40);
    var batch = Stream.generate(s::nextMessage).limit(1200).toList();
    batch.forEach(message -> message.setKeys("shop-1"));
    s.broker.producer.send(batch, s.queue(2));
    var finding = Gantry.awaitFinding(s, "hot_queue", any -> true);
    Check.that(finding.problem.matches("Queue 2 .* 97% .*\"shop-1\".*"), finding.problem);
    Check.equal(1, finding.clients.size(), "producers");
  }

  public static void deadLetters(Scenario s) throws Exception {
    s.setTopic(1);
    var isMended = new AtomicBoolean();
    var done = new Inbox();
    MessageListenerConcurrently fail =
        (messages, context) -> {
          if (!isMended.get()) {
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
          }
          done.messages.addAll(messages);
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    s.push(
        consumer -> {
          consumer.setMaxReconsumeTimes(1);
          consumer.registerMessageListener(fail);
        });
    var message = s.nextMessage();
    var id = s.broker.producer.send(message).getMsgId();
    var finding = Gantry.awaitFinding(s, "dead_letters", any -> true);

    isMended.set(true);
    Gantry.applyFix(s, finding);
    done.expectExactly(List.of(Inbox.body(message)));
    Check.equal(s.topic, done.messages.get(0).getTopic(), "the topic that its consumer sees");
    Check.equal(0, done.messages.get(0).getReconsumeTimes(), "its retries");
    var history = List.of("stored", "retried", "dead_lettered", "redriven", "consumed");
    Check.eventually(history, () -> Gantry.history(s, id), "its history");
    Check.eventually(List.of(), () -> Gantry.findings(s), "findings");
  }

  public static void undecidedTransactions(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, LocalTransactionState.UNKNOW);
    var id = transactor.send(s.nextMessage(), LocalTransactionState.UNKNOW).getMsgId();
    var finding = Gantry.awaitFinding(s, "undecided_transactions", any -> true);
    Check.that(finding.problem.contains("producer group " + s.group), finding.problem);
    Check.equal(List.of("prepared", "undecided"), Gantry.history(s, id), "its history");

    transactor.answer = LocalTransactionState.ROLLBACK_MESSAGE;
    var history = List.of("prepared", "rolled_back");
    Check.eventually(history, () -> Gantry.history(s, id), "its history");
  }

  public static void aConsumerSlowerThanItsProducer(Scenario s) throws Exception {
    s.setTopic(1);
    MessageListenerOrderly dawdle =
        (messages, context) -> {
          LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(500));
          return ConsumeOrderlyStatus.SUCCESS;
        };
    var member = s.push(consumer -> consumer.registerMessageListener(dawdle));
    var load = Executors.newSingleThreadScheduledExecutor();
    s.atEnd(load::shutdownNow);
    load.scheduleAtFixedRate(() -> Check.unchecked(() -> s.send(1)), 0, 100, TimeUnit.MILLISECONDS);
    var finding = Gantry.awaitFinding(s, "lag_will_not_clear", any -> true);
    Check.equal(List.of(id(member)), finding.clients, "clients");
  }

  /** The harness gives this broker a small budget. */
  public static void aGroupThatHasGoneFillsTheDisk(Scenario s) throws Exception {
    s.setTopic(1);
    var member = s.push();
    member.inbox.expectExactly(s.send(1));
    Check.eventually(List.of(1L), s::committed, "its offset");
    member.leave();
    var noise = new byte[1 << 20];
    for (int i = 0; i < 24; i++) {
      new Random(i).nextBytes(noise);
      s.broker.producer.send(new Message(s.topic, noise.clone()));
    }
    var disk = Gantry.awaitFinding(s, "disk_filling", any -> true);
    Check.that(disk.problem.matches(".* full in 0\\.\\d days.*holds about 2\\d.*"), disk.problem);
    Gantry.awaitFinding(s, "lag_will_not_clear", it -> it.problem.contains("no consumer"));
  }

  private static String id(Member member) {
    return member.consumer.buildMQClientId();
  }

  /** What runs alone on the second broker. */
  static final class Healthy {
    private Healthy() {}

    public static void aHealthyBrokerIsClean(Scenario s) throws Exception {
      s.setTopic(4);
      var members = new ArrayList<Member>();
      for (int i = 0; i < 2; i++) {
        members.add(s.push(consumer -> consumer.subscribe(s.topic, "paid")));
      }
      members.get(0).awaitQueues(0, 1);
      members.get(1).awaitQueues(2, 3);
      var paid = s.sendTagged("paid");
      for (var queue : s.queues()) {
        s.broker.producer.send(Stream.generate(s::nextMessage).limit(1200).toList(), queue);
      }
      var transactor = new Transactor(s, LocalTransactionState.COMMIT_MESSAGE);
      transactor.send(s.nextMessage(), LocalTransactionState.COMMIT_MESSAGE);
      members.get(0).inbox.expectExactly(List.of(paid));
      Check.eventually(true, () -> s.committed().get(0) > 0, "its offset");
      // What the filter passes over is older than the patience by then, and is no lag.
      Thread.sleep(3500);
      var findings = Gantry.run(s, "doctor --patience 3s").findings;
      Check.equal(List.of(), findings.stream().map(it -> it.problem).toList(), "findings");
    }
  }
}
