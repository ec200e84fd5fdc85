package taskbell;

import com.google.gson.JsonElement;

/** Refuses what an attempt must not save during a step, or after it has been suspended. */
final class StepGuard {
  private String current;
  private boolean hasStartedOnce;
  private Suspended suspended;
  private JsonElement suspension;

  synchronized void enter(String name) {
    requireNotSuspended();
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

  /** Call it before a checkpoint or a completion. */
  synchronized void requireOutsideStep() {
    requireNotSuspended();
    if (current != null) {
      throw GiveUp.inStep(current, "no checkpoint or completion can be inside or beside a step");
    }
  }

  synchronized void requireNotSuspended() {
    if (suspended != null) {
      throw suspended;
    }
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
