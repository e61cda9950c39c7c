package orders;

import java.sql.SQLException;
import java.time.Duration;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Delayed messages: an order that is not paid in time is cancelled, with no polling. */
final class Payments {
  // Both carry the key and body of the message that announced the order.
  static final String DEADLINES_TOPIC = "payment-deadlines";
  static final String CANCELLED_TOPIC = "orders-cancelled";

  private final Database database;
  private final Duration timeToPay;
  private final DefaultMQProducer producer;

  Payments(Database database, Clients clients, Duration timeToPay) throws MQClientException {
    this.database = database;
    this.timeToPay = timeToPay;
    producer = clients.start(new DefaultMQProducer("payments"));
    clients.consume("payment-timers", Checkout.TOPIC, this::setDeadline);
    clients.consume("payment-expiries", DEADLINES_TOPIC, this::expire);
  }

  /** Returns false if the order is unknown or was cancelled. */
  boolean pay(String orderId) throws SQLException {
    return settle(orderId, "paid");
  }

  /** A repeated delivery sets a second timer for the same instant, which does no harm. */
  private void setDeadline(MessageExt order) throws Exception {
    var deadline = new Message(DEADLINES_TOPIC, "", order.getKeys(), order.getBody());
    deadline.setDeliverTimeMs(order.getBornTimestamp() + timeToPay.toMillis());
    producer.send(deadline);
  }

  /** If the send fails, the deadline is delivered again and so the send is repeated. */
  private void expire(MessageExt deadline) throws Exception {
    if (settle(deadline.getKeys(), "cancelled")) {
      producer.send(new Message(CANCELLED_TOPIC, "", deadline.getKeys(), deadline.getBody()));
    }
  }

  /** The first of payment and deadline wins. Returns whether the order now has this status. */
  private boolean settle(String orderId, String status) throws SQLException {
    var sql = "UPDATE orders SET status = ? WHERE id = ? AND status IN ('placed', ?)";
    return database.transact(transaction -> transaction.update(sql, status, orderId, status)) > 0;
  }
}
