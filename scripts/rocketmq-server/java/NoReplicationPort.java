import org.apache.rocketmq.store.ha.DefaultHAService;

/**
 * Keeps RocketMQ's replication port closed. No setting holds that port to loopback, and it hands
 * the whole commit log to whoever connects. A broker without a slave has no use for it.
 */
public final class NoReplicationPort extends DefaultHAService {
  @Override
  public void start() {}
}
