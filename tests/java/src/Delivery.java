import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** What the scenarios of the delivery suite share. system/delivery.rs sets up their brokers. */
final class Delivery {
  /** Level n is a delay of n seconds, up to this one. */
  static final int LAST_LEVEL = 5;

  /** Both the time to a transaction's first check, and that between its checks. */
  static final int CHECK_PERIOD_MS = 2000;

  private Delivery() {}

  /** Gives what must not happen the time to: more than the longest level, or two checks. */
  static void linger() throws InterruptedException {
    Thread.sleep((LAST_LEVEL + 1) * 1000);
  }

  static void notBefore(long dueMs, long actualMs, String what) {
    Check.that(actualMs >= dueMs, "%s waits: it is %d ms early".formatted(what, dueMs - actualMs));
  }

  /** Waits for the group's dead letters, and checks that it has no more. */
  static List<MessageExt> deadLetters(Scenario s, int count) throws Exception {
    return ofGroupTopic(s, "%DLQ%", count);
  }

  /** Waits for the group's retries that are due, and checks that it has no more. */
  static List<MessageExt> retries(Scenario s, int count) throws Exception {
    return ofGroupTopic(s, "%RETRY%", count);
  }

  /** Makes a request for which some release of the client has no method, and returns the body. */
  static String request(Scenario s, int code, Map<String, String> fields) throws Exception {
    var request = RemotingCommand.createRequestCommand(code, null);
    fields.forEach(request::addExtField);
    var client = s.broker.connections().getMQClientAPIImpl().getRemotingClient();
    var reply = client.invokeSync(s.broker.address, request, Check.PATIENCE_MS);
    if (reply.getCode() != 0) {
      throw new MQBrokerException(reply.getCode(), reply.getRemark());
    }
    return reply.getBody() == null ? "" : new String(reply.getBody(), UTF_8);
  }

  private static List<MessageExt> ofGroupTopic(Scenario s, String prefix, int count)
      throws Exception {
    s.awaitRoute(prefix + s.group);
    return s.awaitStored(new MessageQueue(prefix + s.group, Broker.NAME, 0), count);
  }
}
