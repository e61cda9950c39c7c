package orders;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.SQLException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;

/** An idempotent consumer: an order takes one unit of stock, however often it is delivered. */
final class Warehouse {
  private final Database database;

  Warehouse(Database database, Clients clients) throws MQClientException {
    this.database = database;
    clients.consume("warehouse-reservations", Checkout.TOPIC, this::reserve);
    clients.consume("warehouse-releases", Payments.CANCELLED_TOPIC, this::release);
  }

  private void reserve(MessageExt order) throws SQLException {
    adjust("reserve " + order.getKeys(), order, -1);
  }

  private void release(MessageExt order) throws SQLException {
    adjust("release " + order.getKeys(), order, +1);
  }

  private void adjust(String event, MessageExt order, int units) throws SQLException {
    var item = new String(order.getBody(), UTF_8);
    var sql = "UPDATE stock SET units = units + ? WHERE item = ?";
    database.once(event, transaction -> transaction.update(sql, units, item));
  }
}
