package taskbell;

import java.time.Duration;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoUnit;
import java.util.Locale;

/** Times as the columns of {@code Task} hold them. */
final class Times {
  // A day's margin keeps a time inside MySQL's range at any column zone.
  private static final Instant MIN = Instant.parse("1000-01-02T00:00:00Z");
  private static final Instant MAX = Instant.parse("9999-12-30T00:00:00Z");
  private static final DateTimeFormatter COLUMN =
      DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSS", Locale.ROOT);

  private Times() {}

  static Duration delay(String name, Duration delay) {
    if (Checks.required(name, delay).isNegative()) {
      throw Checks.invalid(name, delay + " is negative");
    }
    if (delay.getSeconds() >= MAX.getEpochSecond() - Instant.now().getEpochSecond()) {
      throw Checks.invalid(name, delay + " ends after " + MAX);
    }
    return delay;
  }

  /**
   * Checks the time, and rounds it up to a millisecond, so that storing it never makes it early.
   */
  static Instant inRange(String name, Instant time) {
    if (Checks.required(name, time).isBefore(MIN) || time.isAfter(MAX)) {
      throw Checks.invalid(name, "%s is not between %s and %s".formatted(time, MIN, MAX));
    }
    Instant floor = time.truncatedTo(ChronoUnit.MILLIS);
    return floor.equals(time) ? time : floor.plusMillis(1);
  }

  /** Text, unlike a timestamp, is converted by neither the driver nor the session's zone. */
  static String toColumn(Instant time, ZoneOffset zone) {
    return COLUMN.format(time.atOffset(zone));
  }
}
