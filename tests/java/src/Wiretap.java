import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** Sees one client's requests, those from the broker too, and chooses their header encoding. */
final class Wiretap implements RPCHook {
  static final int MEMBERS_CHANGED = 40;
  static final int SEND = 310;

  /** Where the last request with each code went. */
  final Map<Integer, String> peers = new ConcurrentHashMap<>();

  final Set<SerializeType> replyEncodings = ConcurrentHashMap.newKeySet();
  final AtomicInteger membershipNotices = new AtomicInteger();
  volatile long lastNoticeNanos = System.nanoTime();
  private final SerializeType encoding;

  Wiretap() {
    this(SerializeType.JSON);
  }

  /** The client's own setting holds for the whole JVM. This does the same for one client. */
  Wiretap(SerializeType encoding) {
    this.encoding = encoding;
  }

  @Override
  public void doBeforeRequest(String peer, RemotingCommand request) {
    request.setSerializeTypeCurrentRPC(encoding);
    peers.put(request.getCode(), String.valueOf(peer));
    if (request.getCode() == MEMBERS_CHANGED) {
      membershipNotices.incrementAndGet();
      lastNoticeNanos = System.nanoTime();
    }
  }

  @Override
  public void doAfterResponse(String peer, RemotingCommand request, RemotingCommand reply) {
    if (reply != null) {
      replyEncodings.add(reply.getSerializeTypeCurrentRPC());
    }
  }
}
