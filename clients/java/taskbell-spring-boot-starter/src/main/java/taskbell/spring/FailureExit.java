package taskbell.spring;

import java.util.Optional;
import java.util.Set;
import java.util.function.BooleanSupplier;

/**
 * Ends the JVM with a failure once no other thread keeps it alive. It would otherwise end with
 * status 0, which tells a supervisor that all went well.
 */
final class FailureExit {
  private static final String THREAD = "taskbell-exit";
  private static final Set<String> ONLY_WAITING = Set.of(THREAD, "DestroyJavaVM");
  private static final long CHECK_INTERVAL_MS = 500;

  private FailureExit() {}

  /** It gives up when {@code hasFailed} becomes false. */
  static void arm(BooleanSupplier hasFailed) {
    var thread = new Thread(() -> exitWhenAlone(hasFailed), THREAD);
    thread.setDaemon(false);
    thread.start();
  }

  private static void exitWhenAlone(BooleanSupplier hasFailed) {
    try {
      for (var other = otherThread(); other.isPresent(); other = otherThread()) {
        while (other.get().isAlive()) {
          if (!hasFailed.getAsBoolean()) {
            return;
          }
          other.get().join(CHECK_INTERVAL_MS);
        }
      }
      if (hasFailed.getAsBoolean()) {
        System.exit(1);
      }
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
    }
  }

  private static Optional<Thread> otherThread() {
    return Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> !thread.isDaemon() && !ONLY_WAITING.contains(thread.getName()))
        .findAny();
  }
}
