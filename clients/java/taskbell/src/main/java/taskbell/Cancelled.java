package taskbell;

import java.util.concurrent.CancellationException;

/** Thrown in a handler that must stop. */
public final class Cancelled extends CancellationException {
  private static final long serialVersionUID = 1;

  Cancelled(String reason) {
    super(reason);
  }

  /** One of {@code timed_out}, {@code cancelled}, {@code lost} and {@code stopping}. */
  public String reason() {
    return getMessage();
  }
}
