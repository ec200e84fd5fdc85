package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import taskbell.spi.StepRow;

/** The state of a run on this worker: its lease and its cancellation. */
final class Attempt {
  final String runId;
  final Link link;
  final Output output;
  private long deadlineNanos;
  private String reason;

  /** Whether a server has taken the run back, which it may do after another cancellation. */
  private boolean isTakenBack;

  private int commits;

  /** Set only while the handler runs, so that a cancellation cannot interrupt the reporting. */
  private Thread handlerThread;

  /** How many of the handler thread's transactions are committing or rolling back. */
  private int deferrals;

  private boolean isInterruptDeferred;

  Attempt(String runId, long deadlineNanos, Link link) {
    this.runId = runId;
    this.link = link;
    output = new Output(runId, link);
    this.deadlineNanos = deadlineNanos;
  }

  synchronized void extend(long deadline) {
    if (deadline - deadlineNanos > 0) {
      deadlineNanos = deadline;
    }
  }

  synchronized void markLost() {
    deadlineNanos = System.nanoTime();
    cancel("lost");
  }

  synchronized void cancel(String why) {
    isTakenBack |= why.equals("lost") || why.equals("cancelled");
    if (reason == null) {
      reason = why;
      if (deferrals > 0) {
        isInterruptDeferred = true;
      } else if (handlerThread != null) {
        handlerThread.interrupt();
      }
    }
  }

  /** Cancels the attempt, and returns the exception that stops its handler. */
  synchronized Cancelled cancelled(String why) {
    if (why.equals("lost")) {
      markLost();
    } else {
      cancel(why);
    }
    return new Cancelled(reason);
  }

  /** Cancels the attempt if its lease has expired. Returns the reason to stop, or null. */
  synchronized String check() {
    if (!isLeased()) {
      cancel("lost");
    }
    return reason;
  }

  void throwIfCancelled() {
    String why = check();
    if (why != null) {
      throw new Cancelled(why);
    }
  }

  synchronized void setHandlerThread(Thread thread) {
    handlerThread = thread;
  }

  /**
   * Keeps this thread uninterrupted until the result is run, because some drivers and pools close
   * the connection or refuse a call on an interrupted thread.
   */
  synchronized Runnable deferInterrupts() {
    Thread thread = Thread.currentThread();
    boolean wasInterrupted = Thread.interrupted();
    if (thread != handlerThread) {
      return wasInterrupted ? thread::interrupt : () -> {};
    }
    deferrals++;
    isInterruptDeferred |= wasInterrupted;
    return this::allowInterrupts;
  }

  /** How many steps and checkpoint marks are known to have committed. */
  synchronized int commits() {
    return commits;
  }

  /** Marks that overlap have bound the same count, so the database counts them as one. */
  synchronized void countCommit(int before) {
    commits = Math.max(commits, before + 1);
  }

  void checkpoint(JsonElement value) {
    JsonObject body = Json.object("run_id", runId);
    body.add("checkpoint", value);
    try {
      ask("checkpoint", body);
    } catch (GatewayException error) {
      throw new GiveUp("the checkpoint was refused: " + error.getMessage());
    }
  }

  void step(StepRow row) {
    JsonObject body = describe(row);
    body.addProperty("state", row.state());
    if (row.isDone()) {
      body.add("value", row.value());
    }
    int before = commits();
    body.addProperty("commits", before);
    askInStep("step", row, body);
    countCommit(before);
  }

  /** Starts a delay or a wait, or asks whether it is over. */
  JsonObject await(StepRow row) {
    JsonObject body = describe(row);
    body.addProperty("wait_ms", row.waitMillis());
    return askInStep("wait", row, body);
  }

  /** Reads all the {@code results} or {@code steps}. */
  List<JsonObject> readPages(String kind) {
    var entries = new ArrayList<JsonObject>();
    JsonElement from = Json.tree(0);
    while (!from.isJsonNull()) {
      throwIfCancelled();
      JsonObject page = ask(kind, Json.object("run_id", runId, "from", from));
      page.getAsJsonArray(kind).forEach(entry -> entries.add(entry.getAsJsonObject()));
      from = Json.field(page, "next");
    }
    return entries;
  }

  private JsonObject describe(StepRow row) {
    return Json.object("run_id", runId, "name", row.name(), "kind", row.kind());
  }

  private JsonObject askInStep(String kind, StepRow row, JsonObject body) {
    try {
      return ask(kind, body);
    } catch (GatewayException error) {
      String why = error.detail();
      throw why.startsWith("step `") ? new GiveUp(why) : GiveUp.inStep(row.name(), why);
    }
  }

  private JsonObject ask(String kind, JsonObject body) {
    // A server may still accept the message of a cancelled run, so it is sent once.
    var isFirst = new AtomicBoolean(true);
    try {
      return link.callWithRetry(
          kind, body, () -> isLeased() && (isFirst.getAndSet(false) || !isTakenBack()));
    } catch (Disconnected | GatewayException error) {
      if (error instanceof GatewayException refused && !refused.is("unknown_run")) {
        throw refused;
      }
      throw cancelled("lost");
    }
  }

  private synchronized void allowInterrupts() {
    if (--deferrals == 0 && isInterruptDeferred && handlerThread != null) {
      isInterruptDeferred = false;
      handlerThread.interrupt();
    }
  }

  private synchronized boolean isTakenBack() {
    return isTakenBack;
  }

  synchronized boolean isLeased() {
    return deadlineNanos - System.nanoTime() > 0;
  }
}
