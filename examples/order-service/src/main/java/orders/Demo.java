package orders;

import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** Places a few orders, waits for their consequences, and prints the database. */
public final class Demo {
  private static final Duration TIME_TO_PAY = Duration.ofSeconds(10);

  private Demo() {}

  public static void main(String[] arguments) throws Exception {
    var database = new Database("jdbc:h2:mem:shop;DB_CLOSE_DELAY=-1");
    database.transact(transaction -> transaction.update("INSERT INTO stock VALUES ('teapot', 10)"));

    try (var clients =
        new Clients(System.getenv().getOrDefault("NAMESRV_ADDR", "127.0.0.1:9876"))) {
      createTopics(clients.start(new DefaultMQProducer("setup")));
      new Warehouse(database, clients);
      var payments = new Payments(database, clients, TIME_TO_PAY);
      var tracking = new Tracking(database, clients);
      var checkout = new Checkout(database, clients);

      System.out.println("order-1, a teapot: " + checkout.place("order-1", "teapot"));
      payments.pay("order-1");
      System.out.println("order-2, a teapot: " + checkout.place("order-2", "teapot"));
      System.out.println("order-3, a unicorn: " + checkout.place("order-3", "unicorn"));
      // The carrier reports one step twice.
      for (var step : List.of("packed", "shipped", "shipped", "delivered")) {
        tracking.report("order-1", step);
      }

      await(
          database,
          "reserve order-1",
          "reserve order-2",
          "release order-2",
          "track order-1 delivered");
    }
    print(database, "SELECT id || ' is ' || status FROM orders ORDER BY id");
    print(database, "SELECT order_id || ' was ' || steps FROM tracking");
    print(database, "SELECT item || 's in stock: ' || units FROM stock");
    // An ordered consumer leaves a thread running after its shutdown.
    System.exit(0);
  }

  /** In production, create topics when you deploy. */
  @SuppressWarnings("deprecation")
  private static void createTopics(DefaultMQProducer admin) throws MQClientException {
    for (var topic :
        List.of(
            Checkout.TOPIC, Payments.DEADLINES_TOPIC, Payments.CANCELLED_TOPIC, Tracking.TOPIC)) {
      admin.createTopic("DefaultCluster", topic, 4, null);
    }
  }

  private static void await(Database database, String... events) throws Exception {
    while (!database
        .transact(transaction -> transaction.select("SELECT event FROM handled"))
        .containsAll(List.of(events))) {
      Thread.sleep(100);
    }
  }

  private static void print(Database database, String sql) throws Exception {
    database.transact(transaction -> transaction.select(sql)).forEach(System.out::println);
  }
}
