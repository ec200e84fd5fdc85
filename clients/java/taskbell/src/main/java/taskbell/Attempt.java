package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.util.ArrayList;
import java.util.List;

/** The state of a run on this worker: its lease and its cancellation. */
final class Attempt {
  final String runId;
  final Link link;
  final Output output;
  private long deadlineNanos;
  private String reason;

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

  void checkpoint(JsonElement value) {
    JsonObject body = Json.object("run_id", runId);
    body.add("checkpoint", value);
    try {
      ask("checkpoint", body);
    } catch (GatewayException error) {
      throw new GiveUp("the checkpoint was refused: " + error.getMessage());
    }
  }

  /** Reads how each shard of the round ended. */
  List<JsonObject> readResults() {
    var results = new ArrayList<JsonObject>();
    JsonElement from = Json.tree(0);
    while (!from.isJsonNull()) {
      throwIfCancelled();
      JsonObject page = ask("results", Json.object("run_id", runId, "from", from));
      page.getAsJsonArray("results").forEach(result -> results.add(result.getAsJsonObject()));
      from = Json.field(page, "next");
    }
    return results;
  }

  private JsonObject ask(String kind, JsonObject body) {
    try {
      return link.callWithRetry(kind, body, this::isLeased);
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

  private synchronized boolean isLeased() {
    return deadlineNanos - System.nanoTime() > 0;
  }
}
