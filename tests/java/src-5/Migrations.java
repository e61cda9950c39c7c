import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Moving in under load. The scenario's broker is RocketMQ, and the second one is Gantry. */
final class Migrations {
  private static final String GANTRY = System.getenv("RESTARTED_NAMESRV_ADDR");

  private Migrations() {}

  static final class Copying {
    public static void anImportLosesNothing(Scenario s) throws Exception {
      s.setTopic(4);
      var before = new Inbox();
      MessageListenerConcurrently failSome =
          (messages, context) -> {
            var body = Inbox.body(messages.get(0));
            if (body.equals("retried") || body.equals("dead")) {
              context.setDelayLevelWhenNextConsume(body.equals("dead") ? -1 : 4);
              return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            before.messages.addAll(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
          };
      var member = s.push(consumer -> consumer.registerMessageListener(failSome));
      var load = new Load(s, s.broker.producer);
      Check.eventually(true, () -> before.messages.size() > 5000, "the load is under way");

      var interrupted = importer(s).start();
      Thread.sleep(400);
      interrupted.destroyForcibly().waitFor();
      s.note(runImport(s));

      var waiting = sendWaiting(s);
      long dueMs = System.currentTimeMillis() + 20_000;
      before.expectAtLeast(List.copyOf(load.sent));
      s.awaitRoute("%DLQ%" + s.group);
      s.note(runImport(s));
      member.leave();
      int consumed = load.sent.size();
      Check.eventually(true, () -> load.sent.size() > consumed + 1000, "a backlog has grown");
      load.stop();
      Thread.sleep(1000);
      var last = runImport(s, "--final");
      s.note(last);
      Check.that(last.contains(" " + waiting.size() + " timers"), "each that waits is copied once");
      var again = runImport(s, "--final");
      Check.that(
          again.contains(" 0 messages") && again.contains(" 0 timers"),
          "a repeat adds none: " + again);

      var target = s.pull(consumer -> consumer.setNamesrvAddr(GANTRY));
      var after = s.push(consumer -> consumer.setNamesrvAddr(GANTRY)).inbox;
      var owed = new ArrayList<>(before.missing(load.sent));
      after.expectAtLeast(owed);
      if (System.currentTimeMillis() < dueMs) {
        Check.equal(waiting, after.missing(waiting), "what has not come early");
      }
      owed.addAll(waiting);
      after.expectAtLeast(owed);
      Thread.sleep(2000);
      Check.equal(List.of("recalled"), after.missing(List.of("recalled")), "what never comes");
      long stored = 0;
      for (var queue : s.queues()) {
        stored += target.maxOffset(queue);
      }
      Check.equal(load.sent.size() + waiting.size() + 1L, stored, "messages in Gantry");
      var dead = new MessageQueue("%DLQ%" + s.group, Broker.NAME, 0);
      Check.equal(
          List.of("dead"),
          Inbox.bodies(target.pull(dead, "*", 0, 9).getMsgFoundList()),
          "dead letters");
      s.note(
          "%d sent, %d owed at the switch, %d repeated"
              .formatted(load.sent.size(), owed.size(), after.messages.size() - owed.size()));
    }

    /** Sends what will still be waiting at the switch, and returns what must then come. */
    private static List<String> sendWaiting(Scenario s) throws Exception {
      var producer = s.broker.producer;
      var timer = message(s, "timer");
      timer.setDelayTimeSec(30);
      var level = message(s, "level");
      level.setDelayTimeLevel(4);
      for (var message : List.of(timer, level, message(s, "retried"), message(s, "dead"))) {
        producer.send(message);
      }
      var recalled = message(s, "recalled");
      recalled.setDelayTimeSec(25);
      producer.recallMessage(s.topic, producer.send(recalled).getRecallHandle());
      return List.of("timer", "level", "retried");
    }
  }

  static final class Joining {
    public static void trafficMovesWithoutAFailedSend(Scenario s) throws Exception {
      s.setTopic(4);
      var member = s.push(consumer -> consumer.setPollNameServerInterval(1000));
      var load = new Load(s, s.producer(producer -> producer.setPollNameServerInterval(1000)));
      Check.eventually(true, () -> s.committed().get(0) > 0, "the group has offsets");
      s.note(runImport(s, "--settings-only"));
      Check.eventually(true, () -> load.brokers.contains("broker-g"), "Gantry takes sends");

      Mqadmin.expect(s, "updateBrokerConfig -b $B -k brokerPermission -v 4", "success");
      int drained = load.sent.size();
      Check.eventually(true, () -> load.sent.size() > drained + 3000, "sends go on");
      load.stop();
      Check.equal(
          -1,
          load.brokers.subList(drained + 1, load.brokers.size()).indexOf(Broker.NAME),
          "a late send to RocketMQ");
      member.inbox.expectAtLeast(load.sent);
      s.note(
          "%d sent, %d repeated"
              .formatted(load.sent.size(), member.inbox.messages.size() - load.sent.size()));
    }
  }

  /** Sends until it is stopped. Any failure fails the scenario. */
  private static final class Load {
    final List<String> sent = new CopyOnWriteArrayList<>();
    final List<String> brokers = new CopyOnWriteArrayList<>();
    private final FutureTask<Void> task;
    private volatile boolean stopped;

    Load(Scenario s, DefaultMQProducer producer) {
      task =
          new FutureTask<>(
              () -> {
                while (!stopped) {
                  var message = s.nextMessage();
                  var result = producer.send(message);
                  Check.equal(SendStatus.SEND_OK, result.getSendStatus(), "a send");
                  brokers.add(result.getMessageQueue().getBrokerName());
                  sent.add(Inbox.body(message));
                  Thread.sleep(1);
                }
                return null;
              });
      new Thread(task).start();
    }

    void stop() throws Exception {
      stopped = true;
      task.get();
    }
  }

  private static Message message(Scenario s, String body) {
    return new Message(s.topic, body.getBytes(UTF_8));
  }

  private static ProcessBuilder importer(Scenario s, String... flags) {
    var words =
        new ArrayList<>(
            List.of(
                System.getenv("GANTRY"), "import", "--from", s.broker.nameServer, "-n", GANTRY));
    words.addAll(List.of(flags));
    return new ProcessBuilder(words).redirectErrorStream(true);
  }

  private static String runImport(Scenario s, String... flags) throws Exception {
    var process = importer(s, flags).start();
    var output = new String(process.getInputStream().readAllBytes(), UTF_8).replace('\n', ' ');
    Check.equal(0, process.waitFor(), output);
    return output;
  }
}
