import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The messages that a consumer was handed, in that order. */
final class Inbox {
  final List<MessageExt> messages = new CopyOnWriteArrayList<>();

  static String body(Message message) {
    return new String(message.getBody(), UTF_8);
  }

  static List<String> bodies(Collection<? extends Message> messages) {
    return messages.stream().map(Inbox::body).toList();
  }

  /** Waits for these bodies, and checks that each came once and that no other came. */
  void expectExactly(Collection<String> expected) throws Exception {
    expectAtLeast(expected);
    Check.equal(
        expected.stream().sorted().toList(), bodies(messages).stream().sorted().toList(), "bodies");
  }

  /** Waits for these bodies. Others and repeats, as a rebalance causes, are allowed. */
  void expectAtLeast(Collection<String> expected) throws Exception {
    Check.eventually(List.of(), () -> missing(expected), "bodies that never came");
  }

  List<String> missing(Collection<String> expected) {
    var received = new HashSet<>(bodies(messages));
    return expected.stream().filter(body -> !received.contains(body)).toList();
  }
}
