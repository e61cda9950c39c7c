import java.util.Objects;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;

/** Assertions, and waiting for them to hold. */
final class Check {
  /** Longer than two of the clients' 30 s periods, so that only a hang runs into it. */
  static final int PATIENCE_MS = 90_000;

  static final int MESSAGE_ILLEGAL = 13;
  static final int NO_PERMISSION = 16;
  static final int TOPIC_NOT_EXIST = 17;

  /** A step that may throw. */
  interface Action {
    void run() throws Exception;
  }

  private Check() {}

  static void that(boolean holds, String claim) {
    if (!holds) {
      throw new AssertionError("it is not so that " + claim);
    }
  }

  static <T> void equal(T expected, T actual, String what) {
    if (!Objects.deepEquals(expected, actual)) {
      throw new AssertionError(what + ": expected " + expected + ", got " + actual);
    }
  }

  /** Waits until {@code actual} gives the expected value. */
  static <T> void eventually(T expected, Callable<T> actual, String what) throws Exception {
    long start = System.nanoTime();
    var latest = actual.call();
    while (!expected.equals(latest) && secondsSince(start) * 1000 < PATIENCE_MS) {
      Thread.sleep(100);
      latest = actual.call();
    }
    equal(expected, latest, what);
  }

  /** The code with which the broker answers: 0, unless the client throws. */
  static int codeOf(Action request) throws Exception {
    try {
      request.run();
      return 0;
    } catch (MQBrokerException refusal) {
      return refusal.getResponseCode();
    } catch (MQClientException refusal) {
      return refusal.getResponseCode();
    }
  }

  static <T> T unchecked(Callable<T> step) {
    try {
      return step.call();
    } catch (Exception failure) {
      throw new IllegalStateException(failure);
    }
  }

  static double secondsSince(long startNanos) {
    return (System.nanoTime() - startNanos) / 1e9;
  }
}
