package taskbell;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Creates daemon threads, so that a handler that never returns cannot keep the JVM alive. */
final class Threads {
  interface Work {
    void run() throws InterruptedException;
  }

  /** For short work that must not run under the caller's locks. */
  static final ExecutorService POOL = pool();

  private Threads() {}

  static ExecutorService pool() {
    return Executors.newCachedThreadPool(work -> daemon("pool", work));
  }

  static void start(String name, Work work) {
    Runnable untilInterrupted =
        () -> {
          try {
            work.run();
          } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
          }
        };
    daemon(name, untilInterrupted).start();
  }

  /** Unlike Thread.sleep, this also waits on the interrupted thread of a cancelled handler. */
  static void pause(long millis) {
    new CompletableFuture<>().completeOnTimeout(null, millis, MILLISECONDS).join();
  }

  private static Thread daemon(String name, Runnable work) {
    var thread = new Thread(work, "taskbell-" + name);
    thread.setDaemon(true);
    return thread;
  }
}
