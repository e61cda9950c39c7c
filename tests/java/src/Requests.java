import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Request-reply. */
final class Requests {
  private static final int SYSTEM_ERROR = 1;

  private Requests() {}

  public static void eachRequesterGetsItsOwnReply(Scenario s) throws Exception {
    s.setTopic(1);
    MessageListenerConcurrently responder =
        (requests, context) -> {
          var request = requests.get(0);
          Check.unchecked(() -> s.broker.producer.send(replyTo(request)));
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    s.push(client -> client.registerMessageListener(responder)).awaitQueues(0);
    var blocking = s.producer(defaults -> {});
    var calledBack = s.producer(defaults -> {});
    s.introduce(blocking);
    s.introduce(calledBack);

    var first = s.nextMessage();
    var reply = new Reply();
    calledBack.request(first, reply, Check.PATIENCE_MS);
    var second = s.nextMessage();
    Check.equal(answer(second), Inbox.body(blocking.request(second, Check.PATIENCE_MS)), "a reply");
    var viaCallback = reply.message.get(Check.PATIENCE_MS, TimeUnit.MILLISECONDS);
    Check.equal(answer(first), Inbox.body(viaCallback), "a reply to a callback");
  }

  public static void aReplyToNobodyFails(Scenario s) throws Exception {
    s.setTopic(1);
    var request = s.nextMessage();
    MessageAccessor.putProperty(request, "CORRELATION_ID", "1");
    MessageAccessor.putProperty(request, "REPLY_TO_CLIENT", "gone");
    MessageAccessor.putProperty(request, "TTL", "3000");
    var requester = s.producer(defaults -> {});
    requester.send(request);
    requester.shutdown();
    var reply = replyTo(s.awaitStored(s.queue(0), 1).get(0));
    Check.eventually(
        SYSTEM_ERROR, () -> Check.codeOf(() -> s.broker.producer.send(reply)), "the reply");
  }

  private static Message replyTo(Message request) throws Exception {
    return MessageUtil.createReplyMessage(request, answer(request).getBytes(UTF_8));
  }

  /** Large enough to be compressed. */
  private static String answer(Message request) {
    return ("re: " + Inbox.body(request)).repeat(300);
  }

  private static final class Reply implements RequestCallback {
    final CompletableFuture<Message> message = new CompletableFuture<>();

    /** Some releases also call this with nothing, once the request is sent. */
    @Override
    public void onSuccess(Message reply) {
      if (reply != null) {
        message.complete(reply);
      }
    }

    @Override
    public void onException(Throwable failure) {
      message.completeExceptionally(failure);
    }
  }
}
