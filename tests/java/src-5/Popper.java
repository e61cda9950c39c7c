import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** Pops for the scenario's group, through the client's calls beneath its push consumer. */
final class Popper {
  static final int HOUR_MS = 3_600_000;

  private static final String HANDLE = "POP_CK";

  boolean isOrdered;
  String tags = "*";

  private final Scenario s;
  private final MQClientAPIImpl api;

  Popper(Scenario s) {
    this.s = s;
    api = s.broker.connections().getMQClientAPIImpl();
  }

  /** One pop from any queue, which waits up to a second. */
  List<MessageExt> pop(int most, long invisibleMs) throws Exception {
    var header = new PopMessageRequestHeader();
    header.setConsumerGroup(s.group);
    header.setTopic(s.topic);
    header.setQueueId(-1);
    header.setMaxMsgNums(most);
    header.setInvisibleTime(invisibleMs);
    header.setPollTime(1000);
    header.setBornTime(System.currentTimeMillis());
    header.setInitMode(ConsumeInitMode.MIN);
    header.setExpType("TAG");
    header.setExp(tags);
    header.setOrder(isOrdered);
    header.setAttemptId(UUID.randomUUID().toString());
    var popped = new Popped();
    api.popMessageAsync(Broker.NAME, s.broker.address, header, Check.PATIENCE_MS, popped);
    var messages = popped.result.get().getMsgFoundList();
    return messages == null ? List.of() : messages;
  }

  /** Pops until it has this many. */
  List<MessageExt> take(int count, long invisibleMs) throws Exception {
    var messages = new ArrayList<MessageExt>();
    Check.eventually(
        count,
        () -> {
          messages.addAll(pop(Math.min(32, count - messages.size()), invisibleMs));
          return messages.size();
        },
        "messages popped");
    return messages;
  }

  /** Checks that nothing comes for longer than any short invisible time, and RocketMQ's delay. */
  void expectNothing() throws Exception {
    for (long start = System.nanoTime(); Check.secondsSince(start) < 10; ) {
      Check.equal(List.of(), Inbox.bodies(pop(32, HOUR_MS)), "messages popped");
    }
  }

  void ack(MessageExt message) throws Exception {
    var header = new AckMessageRequestHeader();
    header.setConsumerGroup(s.group);
    header.setTopic(topicOf(message));
    header.setQueueId(message.getQueueId());
    header.setOffset(message.getQueueOffset());
    header.setExtraInfo(message.getProperty(HANDLE));
    var acked = new Acked();
    api.ackMessageAsync(s.broker.address, Check.PATIENCE_MS, acked, header);
    acked.await();
  }

  void ackAll(List<MessageExt> messages) throws Exception {
    var handles = messages.stream().map(message -> message.getProperty(HANDLE)).toList();
    var acked = new Acked();
    api.batchAckMessageAsync(s.broker.address, Check.PATIENCE_MS, acked, s.topic, s.group, handles);
    acked.await();
  }

  /** Changes the invisible time, and gives the message its new handle. */
  void hide(MessageExt message, long invisibleMs) throws Exception {
    var header = new ChangeInvisibleTimeRequestHeader();
    header.setConsumerGroup(s.group);
    header.setTopic(topicOf(message));
    header.setQueueId(message.getQueueId());
    header.setOffset(message.getQueueOffset());
    header.setExtraInfo(message.getProperty(HANDLE));
    header.setInvisibleTime(invisibleMs);
    var acked = new Acked();
    api.changeInvisibleTimeAsync(Broker.NAME, s.broker.address, header, Check.PATIENCE_MS, acked);
    MessageAccessor.putProperty(message, HANDLE, acked.await().getExtraInfo());
  }

  private String topicOf(MessageExt message) {
    var handle = ExtraInfoUtil.split(message.getProperty(HANDLE));
    return ExtraInfoUtil.getRealTopic(handle, s.topic, s.group);
  }

  private static final class Popped implements PopCallback {
    final CompletableFuture<PopResult> result = new CompletableFuture<>();

    @Override
    public void onSuccess(PopResult popped) {
      result.complete(popped);
    }

    @Override
    public void onException(Throwable failure) {
      result.completeExceptionally(failure);
    }
  }

  private static final class Acked implements AckCallback {
    private final CompletableFuture<AckResult> result = new CompletableFuture<>();

    AckResult await() throws Exception {
      Check.equal(AckStatus.OK, result.get().getStatus(), "the broker's answer");
      return result.get();
    }

    @Override
    public void onSuccess(AckResult acked) {
      result.complete(acked);
    }

    @Override
    public void onException(Throwable failure) {
      result.completeExceptionally(failure);
    }
  }
}
