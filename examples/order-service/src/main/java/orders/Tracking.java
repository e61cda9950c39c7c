package orders;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.SQLException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Ordered messages: each parcel's steps are recorded in the order in which they were reported. */
final class Tracking {
  /** The key is an order's id, and the body a step. */
  static final String TOPIC = "parcel-steps";

  private final Database database;
  private final DefaultMQProducer producer;

  Tracking(Database database, Clients clients) throws MQClientException {
    this.database = database;
    producer = clients.start(new DefaultMQProducer("tracking"));
    clients.consumeInOrder("tracking", TOPIC, this::append);
  }

  /**
   * One order's steps all go to one queue, for as long as the number of queues stays the same. If
   * this throws, report the same step again before the next.
   */
  void report(String orderId, String step) throws Exception {
    var message = new Message(TOPIC, "", orderId, step.getBytes(UTF_8));
    producer.send(message, new SelectMessageQueueByHash(), orderId);
  }

  private void append(MessageExt message) throws SQLException {
    var orderId = message.getKeys();
    var step = new String(message.getBody(), UTF_8);
    database.once(
        "track " + orderId + " " + step,
        transaction -> {
          transaction.insertNew("INSERT INTO tracking VALUES (?, NULL)", orderId);
          var sql = "UPDATE tracking SET steps = CONCAT_WS(', ', steps, ?) WHERE order_id = ?";
          return transaction.update(sql, step, orderId);
        });
  }
}
