package taskbell;

import com.google.gson.JsonElement;

/**
 * Refuses what an attempt must not save during a step, after a suspension or without its writes.
 */
final class StepGuard {
  private String current;
  private boolean hasStartedOnce;
  private boolean hasUndoneStep;
  private Suspended suspended;
  private JsonElement suspension;
  private IllegalStateException lostWrites;

  synchronized void enter(String name) {
    requireMayGoOn();
    if (current != null) {
      throw GiveUp.inStep(name, "cannot run inside or beside the step `" + current + "`");
    }
    current = name;
  }

  synchronized void leave() {
    current = null;
    hasStartedOnce = false;
  }

  synchronized void startedOnce() {
    hasStartedOnce = true;
  }

  /** Whether the current step cannot be repeated, so that even a cancelled attempt stores it. */
  synchronized boolean hasStartedOnce() {
    return hasStartedOnce;
  }

  synchronized void undidStep() {
    hasUndoneStep = true;
  }

  /** Whether a failed step of this attempt has been rolled back to its savepoint. */
  synchronized boolean hasUndoneStep() {
    return hasUndoneStep;
  }

  /** Call it before a checkpoint or a completion. */
  synchronized void requireOutsideStep() {
    requireMayGoOn();
    if (current != null) {
      throw GiveUp.inStep(current, "no checkpoint or completion can be inside or beside a step");
    }
  }

  synchronized void requireMayGoOn() {
    if (suspended != null) {
      throw suspended;
    }
    if (lostWrites != null) {
      throw lostWrites;
    }
  }

  synchronized void loseWrites(Throwable cause) {
    String why = "its failure rolled back the writes before it, so this attempt cannot succeed";
    lostWrites = new IllegalStateException("step `" + current + "`: " + why, cause);
  }

  /** Null unless a failed step has rolled back the handler's earlier writes. */
  synchronized Exception lostWrites() {
    return lostWrites;
  }

  /** Keeps what the server wants back in the result, and returns what stops the handler. */
  synchronized Suspended suspend(JsonElement fromServer) {
    suspension = fromServer;
    suspended = new Suspended(current);
    return suspended;
  }

  /** Null unless the attempt has been suspended. */
  synchronized JsonElement suspension() {
    return suspension;
  }
}
