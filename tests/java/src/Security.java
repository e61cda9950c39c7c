import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.List;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.cli.Options;
import org.apache.commons.cli.PosixParser;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.SubCommand;

/**
 * mqadmin makes a user, who then works within its rules, all over TLS. The broker requires TLS, and
 * its administrator's secret is in ADMIN_SECRET.
 */
final class Security {
  private static final String NAME_SERVER = System.getenv("NAMESRV_ADDR");
  private static final boolean IS_4 =
      MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION).startsWith("V4");
  private static final String USER = "billing-user";
  private static final String SECRET = "billing-secret";

  private Security() {}

  static boolean run() throws Exception {
    System.setProperty("tls.enable", "true");
    System.setProperty("rocketmq.namesrv.addr", NAME_SERVER);
    System.setProperty("rocketmq.remoting.version", "" + MQVersion.CURRENT_VERSION);
    mqadmin("topic.UpdateTopic", "-t orders -r 1 -w 1");
    mqadmin("topic.UpdateTopic", "-t payroll -r 1 -w 1");
    var shown = IS_4 ? makeUserWith4() : makeUserWith5();
    Check.that(shown.contains(USER) && shown.contains("orders"), "the user is shown: " + shown);
    Check.that(!shown.contains(SECRET), "its secret is not shown");

    var producer = producer("right", hook(USER, SECRET));
    workWithinTheRules(producer);
    Check.equal(Check.NO_PERMISSION, send(producer, "payroll"), "a send to another topic");
    Check.equal(Check.NO_PERMISSION, send(producer("unsigned", null), "orders"), "no signature");
    var impostor = producer("wrong", hook(USER, "not-the-secret"));
    Check.equal(Check.NO_PERMISSION, send(impostor, "orders"), "a wrong signature");

    if (IS_4) {
      mqadmin("acl.DeleteAccessConfig", "-a " + USER);
    } else {
      mqadmin("auth.UpdateUser", "-u " + USER + " -s disable");
      Check.equal(Check.NO_PERMISSION, send(producer, "orders"), "a disabled user's send");
      mqadmin("auth.UpdateUser", "-u " + USER + " -s enable");
      Check.equal(0, send(producer, "orders"), "an enabled user's send");
      mqadmin("auth.DeleteAcl", "-s User:" + USER + " -r Topic:orders");
      Check.equal(Check.NO_PERMISSION, send(producer, "orders"), "a send without its rule");
      mqadmin("auth.DeleteUser", "-u " + USER);
      Check.that(!mqadmin("auth.ListUser", "").contains(USER), "the user is gone");
    }
    Check.equal(Check.NO_PERMISSION, send(producer, "orders"), "a deleted user's send");
    return true;
  }

  private static String makeUserWith4() throws Exception {
    var account = "-a " + USER + " -s " + SECRET;
    mqadmin("acl.UpdateAccessConfig", account + " -i DENY -u DENY -t orders=SUB -g billing=SUB");
    mqadmin("acl.UpdateAccessConfig", account + " -t orders=PUB|SUB");
    var versions = mqadmin("acl.ClusterAclConfigVersionList", "");
    Check.that(versions.contains(Broker.NAME), "the version is shown: " + versions);
    return mqadmin("acl.GetAccessConfig", "");
  }

  private static String makeUserWith5() throws Exception {
    var subject = "-s User:" + USER;
    mqadmin("auth.CreateUser", "-u " + USER + " -p " + SECRET + " -t Normal");
    mqadmin("auth.CreateAcl", subject + " -r Topic:orders,Group:bill* -a Sub -d Allow");
    mqadmin("auth.UpdateAcl", subject + " -r Topic:orders -a Pub,Sub -i 127.0.0.0/8 -d Allow");
    Check.that(mqadmin("auth.GetAcl", subject).contains("Group:bill*"), "the rule is shown");
    Check.that(mqadmin("auth.GetUser", "-u " + USER).contains("Normal"), "the type is shown");
    return mqadmin("auth.ListUser", "") + mqadmin("auth.ListAcl", "");
  }

  /** Each message fails once, so that it is sent back and read from the retry topic. */
  private static void workWithinTheRules(TransactionMQProducer producer) throws Exception {
    var sent = producer.send(message("orders", "plain"));
    producer.send(List.of(message("orders", "first"), message("orders", "second")));
    producer.sendMessageInTransaction(message("orders", "checked"), null);
    var found = producer.getDefaultMQProducerImpl();
    Check.equal(
        "plain", found.queryMessageByUniqKey("orders", sent.getMsgId()).getKeys(), "found by id");
    Check.equal(
        "plain", producer.viewMessage("orders", sent.getOffsetMsgId()).getKeys(), "by offset id");

    var retried = ConcurrentHashMap.<String>newKeySet();
    var consumer =
        new DefaultMQPushConsumer(
            "billing", hook(USER, SECRET), new AllocateMessageQueueAveragely());
    consumer.setUseTLS(true);
    consumer.subscribe("orders", "*");
    consumer.registerMessageListener(
        (MessageListenerConcurrently)
            (messages, context) -> {
              if (messages.get(0).getReconsumeTimes() == 0) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
              }
              retried.add(messages.get(0).getKeys());
              return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
    consumer.start();
    Check.eventually(4, retried::size, "messages that came again");
    consumer.shutdown();
  }

  private static TransactionMQProducer producer(String name, RPCHook hook) throws Exception {
    var producer = new TransactionMQProducer(name, hook);
    producer.setInstanceName(name);
    producer.setUseTLS(true);
    producer.setSendMsgTimeout(Check.PATIENCE_MS);
    producer.setMqClientApiTimeout(Check.PATIENCE_MS);
    producer.setTransactionListener(
        new TransactionListener() {
          @Override
          public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.UNKNOW;
          }

          @Override
          public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.COMMIT_MESSAGE;
          }
        });
    producer.start();
    return producer;
  }

  private static int send(TransactionMQProducer producer, String topic) throws Exception {
    var queue = new MessageQueue(topic, Broker.NAME, 0);
    return Check.codeOf(() -> producer.send(message(topic, "trial"), queue));
  }

  /** Its properties have text that JSON escapes and that is not ASCII, and is signed as UTF-8. */
  private static Message message(String topic, String key) {
    var message = new Message(topic, "paid", key, new byte[100_000]);
    message.putUserProperty("note", "\"订单\" \\ 🚚");
    return message;
  }

  private static RPCHook hook(String user, String secret) {
    return new AclClientRPCHook(new SessionCredentials(user, secret));
  }

  /** Runs a command on the whole cluster as the administrator, and returns what it prints. */
  private static String mqadmin(String name, String arguments) throws Exception {
    var type = Class.forName("org.apache.rocketmq.tools.command." + name + "SubCommand");
    var command = (SubCommand) type.getConstructor().newInstance();
    var options = command.buildCommandlineOptions(new Options());
    var line = new PosixParser().parse(options, ("-c DefaultCluster " + arguments).split(" "));
    var console = System.out;
    var printed = new ByteArrayOutputStream();
    System.setOut(new PrintStream(printed));
    try {
      command.execute(line, options, hook("admin", System.getenv("ADMIN_SECRET")));
    } finally {
      System.setOut(console);
    }
    return printed.toString();
  }
}
