package taskbell;

import static java.lang.System.Logger.Level.WARNING;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.Objects;
import java.util.concurrent.CancellationException;

/** The state of a run on this worker: its lease, its cancellation and its result. */
final class Attempt {
  private static final int MAX_ERROR_CHARS = 4000;

  final String runId;
  final Output output;
  private final Connection connection;
  private long deadlineNanos;
  private String reason;
  /** Set only while the handler runs, so that a cancellation cannot interrupt the reporting. */
  private Thread handlerThread;

  Attempt(String runId, long deadlineNanos, Connection connection) {
    this.runId = runId;
    this.connection = connection;
    output = new Output(runId, connection);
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
      if (handlerThread != null) {
        handlerThread.interrupt();
      }
    }
  }

  /** Cancels the attempt if its lease has expired. Returns the reason to stop, or null. */
  synchronized String check() {
    if (!isLeased()) {
      cancel("lost");
    }
    return reason;
  }

  void checkpoint(JsonElement value) {
    try {
      var body = Json.object("run_id", runId, "checkpoint", value);
      connection.callWithRetry("checkpoint", body, this::isLeased);
    } catch (Disconnected | GatewayException error) {
      if (error instanceof GatewayException refused && !refused.is("unknown_run")) {
        throw new GiveUp("the checkpoint was refused: " + error.getMessage());
      }
      markLost();
      throw new Cancelled(check());
    }
  }

  /** Calls the handler, and returns once the result is reported or the worker has stopped. */
  void execute(Handler handler, Run run) {
    JsonObject result = handle(handler, run);
    output.finish();
    String refusal = report(result);
    if (refusal != null) {
      // Without a result, this worker would hold the run forever.
      report(failure("failed", "the result was refused: " + refusal));
    }
  }

  private synchronized boolean isLeased() {
    return deadlineNanos - System.nanoTime() > 0;
  }

  private synchronized void setHandlerThread(Thread thread) {
    handlerThread = thread;
  }

  private JsonObject handle(Handler handler, Run run) {
    Throwable error = null;
    try {
      setHandlerThread(Thread.currentThread());
      run.checkCancelled();
      handler.handle(run);
    } catch (Throwable thrown) {
      error = thrown;
    }
    setHandlerThread(null);
    Thread.interrupted();
    String why = check();
    if (isUnexpected(error, why != null)) {
      var trace = new StringWriter();
      error.printStackTrace(new PrintWriter(trace));
      output.write(trace.toString());
      Log.LOGGER.log(WARNING, run + " failed", error);
    }
    // A cancelled handler may have returned early because of the interrupt, so its work does not
    // count as done.
    return why == null ? resultOf(error) : outcome(why.equals("lost") ? "lost" : "interrupted");
  }

  private static boolean isUnexpected(Throwable error, boolean isCancelled) {
    if (error instanceof InterruptedException || error instanceof CancellationException) {
      return !isCancelled;
    }
    if (error instanceof GiveUp) {
      return error.getCause() != null;
    }
    return error != null && !(error instanceof Snooze);
  }

  private JsonObject resultOf(Throwable error) {
    if (error instanceof Snooze snooze) {
      return Json.object("run_id", runId, "outcome", "snoozed", "snooze_ms", snooze.millis);
    }
    if (error instanceof GiveUp) {
      return failure("gave_up", Objects.toString(error.getMessage(), "the handler gave up"));
    }
    return error == null ? outcome("succeeded") : failure("failed", error.toString());
  }

  private JsonObject outcome(String outcome) {
    return Json.object("run_id", runId, "outcome", outcome);
  }

  private JsonObject failure(String outcome, String error) {
    JsonObject result = outcome(outcome);
    result.addProperty("error", Json.truncate(error, MAX_ERROR_CHARS));
    return result;
  }

  /** Sends the result. Returns the server's message if it rejects it, or else null. */
  private String report(JsonObject result) {
    try {
      connection.callWithRetry("result", result, () -> true);
      return null;
    } catch (Disconnected stopped) {
      return null;
    } catch (GatewayException error) {
      return error.is("unknown_run") ? null : error.getMessage();
    }
  }
}
