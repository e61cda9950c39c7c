import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Threads that each repeat a step, as an application does that takes failed requests in stride. */
final class Loops {
  private final List<Thread> threads = new ArrayList<>();
  private volatile boolean isStopped;

  void repeat(int pauseMs, Check.Action step) {
    var thread = new Thread(() -> Check.unchecked(() -> loop(pauseMs, step)));
    thread.setUncaughtExceptionHandler(
        (failed, failure) -> {
          failure.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
    threads.add(thread);
    thread.start();
  }

  /** Returns when every step that had begun is over. */
  void stop() throws InterruptedException {
    isStopped = true;
    for (var thread : threads) {
      thread.join();
    }
  }

  private Void loop(int pauseMs, Check.Action step) throws Exception {
    while (!isStopped) {
      try {
        step.run();
      } catch (MQBrokerException | MQClientException | RemotingException expected) {
        // The step has noted what it needs of it.
      } catch (IllegalStateException failure) {
        // This is how a send fails that finds no name server.
        if (!(failure.getCause() instanceof RemotingException)) {
          throw failure;
        }
      }
      Thread.sleep(pauseMs);
    }
    return null;
  }
}
