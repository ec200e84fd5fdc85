package taskbell;

import static java.lang.System.Logger.Level.INFO;
import static java.lang.System.Logger.Level.WARNING;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/** Runs a worker: starts handlers, watches their leases and shuts down gracefully. */
final class Supervisor implements RemoteLink.RunTracker {
  private static final long POLL_INTERVAL_MS = 50;
  private static final long FLUSH_INTERVAL_MS = 500;

  /** How long a stopping worker waits for the handlers that it has cancelled. */
  private static final Duration CANCEL_TIMEOUT = Duration.ofSeconds(5);

  private final RemoteLink link;
  private final Dispatcher dispatcher;
  private final int slots;
  private final Duration grace;
  private final Map<String, Attempt> attempts = new ConcurrentHashMap<>();
  private final CountDownLatch stopped = new CountDownLatch(1);

  /** Null if each run gets a new thread. */
  private final ExecutorService pool;

  /**
   * The class loader for handlers. Their threads are started from the JDK's own threads, whose
   * loader may not see the program's classes.
   */
  private final ClassLoader loader = Thread.currentThread().getContextClassLoader();

  private volatile boolean stopping;

  Supervisor(
      Settings settings,
      JsonObject registration,
      Dispatcher dispatcher,
      Duration grace,
      boolean reusesThreads) {
    pool = reusesThreads ? Threads.pool() : null;
    link = new RemoteLink(settings, registration, this);
    slots = registration.get("slots").getAsInt();
    this.dispatcher = dispatcher;
    this.grace = grace;
  }

  /** Runs until it is asked to stop. Throws {@link GatewayException} after a fatal error. */
  void work() throws InterruptedException {
    try {
      Threads.start("connection", link::maintain);
      Threads.start("output", this::flushOutputs);
      while (!stopping && !hasFatalError()) {
        tick();
      }
      stopping = true;
      link.announceStopping();
      Log.LOGGER.log(INFO, "stopping, with " + attempts.size() + " runs to finish");
      watchUntil(() -> attempts.isEmpty() || hasFatalError(), grace);
      attempts.values().forEach(attempt -> attempt.cancel("stopping"));
      if (hasFatalError()) {
        link.close(false);
      }
      watchUntil(attempts::isEmpty, CANCEL_TIMEOUT);
    } finally {
      List<String> unfinished = runIds();
      if (!unfinished.isEmpty()) {
        Log.LOGGER.log(WARNING, "runs " + unfinished + " are unfinished, and left to their leases");
      }
      link.close(unfinished.isEmpty());
      if (pool != null) {
        pool.shutdown();
      }
      stopped.countDown();
    }
    if (hasFatalError()) {
      throw link.fatalError();
    }
  }

  WorkerState state() {
    boolean isStopped = stopped.getCount() == 0;
    return new WorkerState(link.isConnected(), isStopped, attempts.size(), slots, link.lastError());
  }

  void requestStop() {
    stopping = true;
  }

  @Override
  public List<String> runIds() {
    return new ArrayList<>(attempts.keySet());
  }

  @Override
  public void onRequest(String kind, JsonObject body) {
    if (kind.equals("run")) {
      start(body);
    } else if (kind.equals("cancel")) {
      ifActive(Json.string(body, "run_id"), attempt -> attempt.cancel(Json.string(body, "reason")));
    }
  }

  @Override
  public void extend(JsonObject leases, long sinceNanos) {
    for (String runId : leases.keySet()) {
      long deadline = sinceNanos + MILLISECONDS.toNanos(leases.get(runId).getAsLong());
      ifActive(runId, attempt -> attempt.extend(deadline));
    }
  }

  @Override
  public void markLost(String runId) {
    ifActive(runId, Attempt::markLost);
  }

  private void ifActive(String runId, Consumer<Attempt> action) {
    Optional.ofNullable(attempts.get(runId)).ifPresent(action);
  }

  private boolean hasFatalError() {
    return link.fatalError() != null;
  }

  private void tick() throws InterruptedException {
    Thread.sleep(POLL_INTERVAL_MS);
    attempts.values().forEach(Attempt::check);
  }

  private void watchUntil(BooleanSupplier condition, Duration timeout) throws InterruptedException {
    long start = System.nanoTime();
    while (!condition.getAsBoolean()
        && timeout.compareTo(Duration.ofNanos(System.nanoTime() - start)) > 0) {
      tick();
    }
  }

  private void flushOutputs() throws InterruptedException {
    while (!stopped.await(FLUSH_INTERVAL_MS, MILLISECONDS)) {
      attempts.values().forEach(attempt -> attempt.output.flush());
    }
  }

  private void start(JsonObject message) {
    String runId = Json.string(message, "run_id");
    // The lease counts from when the server sent the run, not from now. Otherwise a run that sat
    // unread while the process was frozen could start alongside its retry.
    long deadline = message.get("sent_ms").getAsLong() + message.get("lease_ms").getAsLong();
    var attempt = new Attempt(runId, MILLISECONDS.toNanos(deadline), link);
    attempts.put(runId, attempt);
    if (stopping) {
      attempt.cancel("stopping");
    }
    try {
      if (pool == null) {
        Threads.start("run-" + runId, () -> execute(attempt, message));
      } else {
        pool.execute(() -> execute(attempt, message));
      }
    } catch (OutOfMemoryError error) {
      // Throwing ends the session, and the next registration does not list this run.
      attempts.remove(runId);
      throw new IllegalStateException("there is no thread for run " + runId, error);
    }
  }

  private void execute(Attempt attempt, JsonObject message) {
    Runnable forget = () -> attempts.remove(attempt.runId);
    try {
      Thread.currentThread().setContextClassLoader(loader);
      dispatcher.execute(attempt, message, forget);
    } catch (Throwable error) {
      forget.run();
      throw error;
    }
  }
}
