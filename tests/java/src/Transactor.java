import java.util.concurrent.Callable;
import org.apache.rocketmq.client.hook.SendMessageContext;
import org.apache.rocketmq.client.hook.SendMessageHook;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.TransactionSendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** A transactional producer of the scenario's group, and the checks that it was asked. */
final class Transactor implements TransactionListener, SendMessageHook {
  final Inbox checks = new Inbox();
  final TransactionMQProducer producer;
  volatile LocalTransactionState answer;
  volatile long firstCheckMs;
  private SendResult latestHalf;

  /** Returns once the broker knows of it. */
  Transactor(Scenario s, LocalTransactionState answer) throws Exception {
    this.answer = answer;
    producer = s.connect(new TransactionMQProducer(s.group));
    producer.setSendMsgTimeout(Check.PATIENCE_MS);
    producer.setTransactionListener(this);
    producer.getDefaultMQProducerImpl().registerSendMessageHook(this);
    producer.start();
    s.atEnd(producer::shutdown);
    s.introduce(producer);
  }

  TransactionSendResult send(Message message, LocalTransactionState outcome) throws Exception {
    return send(message, () -> outcome);
  }

  TransactionSendResult send(Message message, Callable<LocalTransactionState> transaction)
      throws Exception {
    return producer.sendMessageInTransaction(message, transaction);
  }

  /** Decides the latest transaction outside of any check. */
  void end(Message message, LocalTransactionState outcome) throws Exception {
    producer.getDefaultMQProducerImpl().endTransaction(message, latestHalf, outcome, null);
  }

  @Override
  public String hookName() {
    return "transactor";
  }

  @Override
  public void sendMessageBefore(SendMessageContext context) {}

  /** What the application gets from a transactional send lacks the offset id. */
  @Override
  public void sendMessageAfter(SendMessageContext context) {
    latestHalf = context.getSendResult();
  }

  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object transaction) {
    return (LocalTransactionState) Check.unchecked((Callable<?>) transaction);
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    if (checks.messages.isEmpty()) {
      firstCheckMs = System.currentTimeMillis();
    }
    checks.messages.add(message);
    return answer;
  }
}
