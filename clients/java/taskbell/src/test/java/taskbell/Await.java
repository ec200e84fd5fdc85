package taskbell;

import java.time.Duration;
import java.util.concurrent.Callable;

/** Waits for a condition. The limit is well under the test server's poll interval. */
final class Await {
  private static final Duration LIMIT = Duration.ofSeconds(40);

  private Await() {}

  static void until(String what, Callable<Boolean> condition) {
    long deadline = System.nanoTime() + LIMIT.toNanos();
    try {
      while (!condition.call()) {
        if (System.nanoTime() - deadline > 0) {
          throw new AssertionError("timed out waiting until " + what);
        }
        Threads.pause(10);
      }
    } catch (Exception error) {
      throw new AssertionError("failed while waiting until " + what, error);
    }
  }
}
