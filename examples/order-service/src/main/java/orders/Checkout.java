package orders;

import static java.lang.System.Logger.Level.WARNING;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.SQLException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Transactional messages: an order is announced if, and only if, the database has it. */
final class Checkout implements TransactionListener {
  /** The key is an order's id, and the body its item. */
  static final String TOPIC = "orders-placed";

  private static final System.Logger LOG = System.getLogger(Checkout.class.getName());

  private final Database database;
  private final TransactionMQProducer producer = new TransactionMQProducer("checkout");

  Checkout(Database database, Clients clients) throws MQClientException {
    this.database = database;
    producer.setTransactionListener(this);
    clients.start(producer);
  }

  /** Commits, or rolls back for an unknown item or a used id. UNKNOW is settled by a check. */
  LocalTransactionState place(String orderId, String item) throws MQClientException {
    var message = new Message(TOPIC, "", orderId, item.getBytes(UTF_8));
    return producer.sendMessageInTransaction(message, null).getLocalTransactionState();
  }

  /** Runs once the broker has the message, which consumers cannot see yet. */
  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object unused) {
    var item = new String(message.getBody(), UTF_8);
    return decide(
        message,
        transaction -> {
          var sql = "INSERT INTO orders SELECT ?, item, 'placed' FROM stock WHERE item = ?";
          var outcome =
              transaction.insertNew(sql, message.getKeys(), item)
                  ? LocalTransactionState.COMMIT_MESSAGE
                  : LocalTransactionState.ROLLBACK_MESSAGE;
          // If a check has given up on this transaction, this throws and undoes the order.
          transaction.update(
              "INSERT INTO outcomes VALUES (?, ?)", message.getTransactionId(), outcome.name());
          return outcome;
        });
  }

  /**
   * The broker asks any instance of the service this when it has heard no decision.
   *
   * <p>A missing outcome may mean that the transaction is still running. So this claims the outcome
   * as a rollback first, and whichever row came first holds for both.
   */
  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    var id = message.getTransactionId();
    return decide(
        message,
        transaction -> {
          transaction.insertNew("INSERT INTO outcomes VALUES (?, 'ROLLBACK_MESSAGE')", id);
          var sql = "SELECT outcome FROM outcomes WHERE transaction_id = ?";
          return LocalTransactionState.valueOf(transaction.select(sql, id).get(0));
        });
  }

  private LocalTransactionState decide(Message message, Database.Work<LocalTransactionState> work) {
    try {
      return database.transact(work);
    } catch (SQLException failure) {
      // Even a commit that reports an error may have happened. The broker will ask again.
      LOG.log(WARNING, "order " + message.getKeys() + " is undecided", failure);
      return LocalTransactionState.UNKNOW;
    }
  }
}
