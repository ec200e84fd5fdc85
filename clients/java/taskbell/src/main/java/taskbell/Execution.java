package taskbell;

import static java.lang.System.Logger.Level.WARNING;

import com.google.gson.JsonObject;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import taskbell.spi.AttemptInterceptor;
import taskbell.spi.Outcome;

/** Calls one attempt's handler inside the interceptors, and reports its result. */
final class Execution {
  private static final int MAX_ERROR_CHARS = 4000;

  private final Attempt attempt;
  private final Run run;
  private final Handler handler;
  private Outcome outcome;

  Execution(Attempt attempt, Run run, Handler handler) {
    this.attempt = attempt;
    this.run = run;
    this.handler = handler;
  }

  /**
   * Does not wait for the server, because every live thread makes the next one slower to start.
   * {@code onReported} runs once the server has the result or the worker has stopped.
   */
  Outcome execute(List<AttemptInterceptor> interceptors, Runnable onReported) {
    Run outer = Run.CURRENT.get();
    Run.CURRENT.set(run);
    try {
      intercept(interceptors);
    } finally {
      Run.CURRENT.set(outer);
      run.transactions.closeJoined();
    }
    run.transactions.wakeServers();
    attempt.output.finish();
    JsonObject result = result();
    attempt
        .link
        .send("result", result)
        .whenComplete(
            (reply, error) -> {
              if (error == null) {
                onReported.run();
              } else {
                Threads.POOL.execute(() -> reportAgain(result, onReported));
              }
            });
    return outcome;
  }

  private Outcome intercept(List<AttemptInterceptor> interceptors) {
    if (outcome != null) {
      return outcome;
    }
    if (interceptors.isEmpty()) {
      return end(handle());
    }
    try {
      var inner = interceptors.subList(1, interceptors.size());
      interceptors.get(0).intercept(run, () -> intercept(inner));
      if (outcome == null) {
        throw new IllegalStateException("an interceptor did not call the handler");
      }
    } catch (Throwable error) {
      if (outcome == null) {
        return end(error);
      }
      Log.LOGGER.log(WARNING, "an interceptor failed after " + run, error);
    }
    return outcome;
  }

  /** Returns what the handler threw, or null. */
  private Throwable handle() {
    try {
      attempt.setHandlerThread(Thread.currentThread());
      run.checkCancelled();
      handler.handle(run);
      return run.transactions.isCompleted() ? null : run.transactions.failedMark();
    } catch (Throwable thrown) {
      return thrown;
    } finally {
      attempt.setHandlerThread(null);
      Thread.interrupted();
    }
  }

  private Outcome end(Throwable error) {
    String why = attempt.check();
    if (error != null || why != null) {
      run.transactions.checkCompleted();
    }
    outcome = new Outcome(nameOutcome(error, why), error);
    if (isUnexpected(error, why != null)) {
      attempt.output.write(StackTraces.shorten(error));
      String when = run.transactions.isCompleted() ? " after it was completed" : "";
      Log.LOGGER.log(WARNING, run + " failed" + when, error);
    }
    return outcome;
  }

  private String nameOutcome(Throwable error, String cancellation) {
    if (run.transactions.isCompleted()) {
      return "succeeded";
    }
    // A cancelled handler may have returned early because of the interrupt, so its work does not
    // count as done. If it has committed a mark, the server knows better.
    if (cancellation != null) {
      return cancellation.equals("lost") ? "lost" : "interrupted";
    }
    if (run.transactions.guard.suspension() != null) {
      return "suspended";
    }
    if (error instanceof Snooze) {
      return "snoozed";
    }
    if (error instanceof GiveUp) {
      return "gave_up";
    }
    return error == null ? "succeeded" : "failed";
  }

  private static boolean isUnexpected(Throwable error, boolean isCancelled) {
    if (error instanceof InterruptedException || error instanceof CancellationException) {
      return !isCancelled;
    }
    if (error instanceof GiveUp) {
      return error.getCause() != null;
    }
    return error != null && !(error instanceof Snooze || error instanceof Suspended);
  }

  private JsonObject result() {
    String name = outcome.name();
    Throwable error = outcome.error();
    return switch (name) {
      case "succeeded" ->
          message(
              name, "result", run.transactions.result(), "transaction", run.transactions.state());
      case "snoozed" -> message(name, "snooze_ms", ((Snooze) error).millis);
      case "suspended" -> {
        JsonObject message = message(name);
        message.add("suspend", run.transactions.guard.suspension());
        yield message;
      }
      case "gave_up" -> failure(name, Objects.toString(error.getMessage(), "the handler gave up"));
      case "failed" -> failure(name, error.toString());
      default -> message(name);
    };
  }

  private JsonObject failure(String name, String error) {
    return message(name, "error", Json.truncate(error, MAX_ERROR_CHARS));
  }

  private JsonObject message(String name, Object... fields) {
    JsonObject message = Json.object(fields);
    message.addProperty("run_id", attempt.runId);
    message.addProperty("outcome", name);
    if (attempt.commits() > 0) {
      message.addProperty("commits", attempt.commits());
    }
    return message;
  }

  private void reportAgain(JsonObject result, Runnable onReported) {
    try {
      String refusal = report(result);
      if (refusal != null) {
        // Without a result, this worker would hold the run forever.
        report(failure("failed", "the result was refused: " + refusal));
      }
    } finally {
      onReported.run();
    }
  }

  /** Sends the result. Returns the server's message if it rejects it, or else null. */
  private String report(JsonObject result) {
    try {
      attempt.link.callWithRetry("result", result, () -> true);
      return null;
    } catch (Disconnected stopped) {
      return null;
    } catch (GatewayException error) {
      return error.is("unknown_run") ? null : error.getMessage();
    }
  }
}
