package taskbell;

import java.time.Duration;

/** Throw it to run again after a delay. This does not count as a failed attempt. */
public final class Snooze extends RuntimeException {
  private static final long serialVersionUID = 1;

  final long millis;

  public Snooze(Duration delay) {
    super(delay.toString(), null, false, false);
    if (delay.isNegative()) {
      throw new IllegalArgumentException("a snooze cannot be negative: " + delay);
    }
    millis = delay.toMillis();
  }
}
