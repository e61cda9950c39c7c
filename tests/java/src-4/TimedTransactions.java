import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.Map;
import org.apache.rocketmq.common.message.Message;

/** Half messages with timers, which the 5.5 client refuses to send. */
final class TimedTransactions {
  private TimedTransactions() {}

  public static void aTimerOnAHalfMessageHoldsAfterTheCommit(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, UNKNOW);
    transactor.send(Timers.timed(s, "TIMER_DELAY_SEC", 1), ROLLBACK_MESSAGE);
    var message = Timers.timed(s, "TIMER_DELAY_SEC", 8);
    long sentMs = System.currentTimeMillis();
    transactor.send(message, COMMIT_MESSAGE);
    expectOnTime(s, message, sentMs + 8000);
  }

  public static void aTimerThatIsDueWaitsForTheCommit(Scenario s) throws Exception {
    s.setTopic(1);
    var transactor = new Transactor(s, UNKNOW);
    var message = Timers.timed(s, "TIMER_DELAY_SEC", 1);
    transactor.send(message, UNKNOW);
    Delivery.linger();
    s.awaitStored(s.queue(0), 0);
    long decidedMs = System.currentTimeMillis();
    transactor.answer = COMMIT_MESSAGE;
    expectOnTime(s, message, decidedMs);
  }

  /** RocketMQ accepts such a message and its commit, and then never delivers it. */
  private static void expectOnTime(Scenario s, Message message, long dueMs) throws Exception {
    if (Broker.IS_GANTRY) {
      Transactions.expectOnly(s, message);
      Timers.expectEachOnTime(s, Map.of(Inbox.body(message), dueMs));
    } else {
      Thread.sleep(30_000);
      s.awaitStored(s.queue(0), 0);
    }
  }
}
