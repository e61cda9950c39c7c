import java.io.IOException;
import java.io.PrintWriter;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.BitSet;
import org.apache.rocketmq.client.hook.SendMessageContext;
import org.apache.rocketmq.client.hook.SendMessageHook;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Writes down what clients do and are told, as the events of sim/src/check/history.rs. */
final class History implements SendMessageHook, AutoCloseable {
  private final PrintWriter file = new PrintWriter("history");
  private final BitSet owed = new BitSet();
  private final BitSet delivered = new BitSet();
  private long made;

  History() throws IOException {}

  static int serial(Message message) {
    return (int) ByteBuffer.wrap(message.getBody()).order(ByteOrder.LITTLE_ENDIAN).getLong();
  }

  /** The terms are JSON, with single quotes. */
  synchronized Message make(String topic, String terms) {
    write("made", "'topic':'%s','terms':%s", topic, terms);
    var body = ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(made++);
    return new Message(topic, body.array());
  }

  @Override
  public String hookName() {
    return "history";
  }

  /** This also sees the attempts that the client makes by itself. */
  @Override
  public void sendMessageBefore(SendMessageContext context) {
    write("attempted", "'serial':%d,%s", serial(context.getMessage()), name(context.getMq()));
  }

  @Override
  public void sendMessageAfter(SendMessageContext context) {
    SendResult result = context.getSendResult();
    if (result != null && result.getSendStatus() == SendStatus.SEND_OK) {
      var place = name(result.getMessageQueue()) + ",'offset':" + result.getQueueOffset();
      write("acknowledged", "'serial':%d,%s", serial(context.getMessage()), place);
    }
  }

  void decided(Message message, boolean commit) {
    write("decided", "'serial':%d,'commit':%b", serial(message), commit);
  }

  void topicMade(MessageQueue queue) {
    write("topic-made", "%s", name(queue));
  }

  void subscribed(String topic) {
    write("subscribed", "'topic':'%s'", topic);
  }

  synchronized void delivered(MessageExt message, MessageQueue queue) {
    delivered.set(serial(message));
    var place = name(queue) + ",'offset':" + message.getQueueOffset();
    long now = System.currentTimeMillis();
    write("delivered", "'serial':%d,%s,'wall_ms':%d", serial(message), place, now);
  }

  /** Only tells when to stop waiting. The checker works out for itself what was owed. */
  synchronized void expect(Message message) {
    owed.set(serial(message));
  }

  synchronized boolean isAllDelivered() {
    return owed.stream().allMatch(delivered::get);
  }

  @Override
  public synchronized void close() {
    file.close();
    Check.that(!file.checkError(), "the history is written");
  }

  private static String name(MessageQueue queue) {
    return "'queue':{'topic':'%s','broker':'%s','id':%d}"
        .formatted(queue.getTopic(), queue.getBrokerName(), queue.getQueueId());
  }

  private synchronized void write(String event, String members, Object... values) {
    file.println(
        ("{'event':'" + event + "'," + members.formatted(values) + "}").replace('\'', '"'));
  }
}
