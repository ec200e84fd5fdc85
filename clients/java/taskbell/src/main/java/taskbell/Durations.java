package taskbell;

import java.math.BigDecimal;
import java.time.Duration;
import java.time.format.DateTimeParseException;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Durations as options hold them: {@code 500ms}, {@code 1h 30m}. */
final class Durations {
  private record Unit(String symbol, String spellings, ChronoUnit length) {}

  private static final Duration MAX = Duration.ofDays(3650);
  private static final List<Unit> UNITS =
      List.of(
          new Unit("w", "w|wks?|weeks?", ChronoUnit.WEEKS),
          new Unit("d", "d|days?", ChronoUnit.DAYS),
          new Unit("h", "h|hrs?|hours?", ChronoUnit.HOURS),
          new Unit("m", "m|mins?|minutes?", ChronoUnit.MINUTES),
          new Unit("s", "s|secs?|seconds?", ChronoUnit.SECONDS),
          new Unit("ms", "ms|msecs?|millis?|milliseconds?", ChronoUnit.MILLIS),
          new Unit("us", "[uµ]s|[uµ]secs?|micros?|microseconds?", ChronoUnit.MICROS),
          new Unit("ns", "ns|nsecs?|nanos?|nanoseconds?", ChronoUnit.NANOS));
  private static final Pattern PART =
      Pattern.compile("\\G(\\d{1,18}(\\.\\d{1,9})?) *([a-zµ]+)(?:, +(?=\\d)| *)");

  private Durations() {}

  /** Writes the duration in its largest exact unit, rounded up to a millisecond. */
  static String format(String name, Duration duration) {
    long millis = millis(name, duration);
    for (Unit unit : UNITS.subList(2, 5)) {
      long size = unit.length().getDuration().toMillis();
      if (millis > 0 && millis % size == 0) {
        return millis / size + unit.symbol();
      }
    }
    return millis + "ms";
  }

  /** Rounds up. */
  static long millis(String name, Duration duration) {
    return inRange(name, Checks.required(name, duration)).plusNanos(999_999).toMillis();
  }

  static Duration parse(String name, String text) {
    String plain = Text.toPlain(text).toLowerCase(Locale.ROOT);
    Duration duration = plain.startsWith("p") ? parseIso(plain) : parseUnits(plain);
    if (duration == null) {
      throw Checks.invalid(
          name,
          "\"%s\" is not a duration with a unit, such as \"30s\" or \"1h 30m\"".formatted(text));
    }
    return inRange(name, duration);
  }

  private static Duration parseIso(String text) {
    try {
      // The JDK also reads a sign on each number, which the server does not.
      return text.contains("-") || text.contains("+") ? null : Duration.parse(text);
    } catch (DateTimeParseException error) {
      return null;
    }
  }

  /** Units go from large to small, and only the last, from hours down, may have a fraction. */
  private static Duration parseUnits(String text) {
    Matcher part = PART.matcher(text);
    BigDecimal nanos = BigDecimal.ZERO;
    int next = 0;
    while (part.find()) {
      while (next < UNITS.size() && !part.group(3).matches(UNITS.get(next).spellings())) {
        next++;
      }
      if (next == UNITS.size()) {
        return null;
      }
      ChronoUnit unit = UNITS.get(next++).length();
      boolean isLast = part.end() == text.length();
      if (part.group(2) != null && (!isLast || unit.isDateBased() || unit == ChronoUnit.NANOS)) {
        return null;
      }
      BigDecimal size = BigDecimal.valueOf(unit.getDuration().toNanos());
      nanos = nanos.add(new BigDecimal(part.group(1)).multiply(size));
      if (isLast) {
        return Duration.ofNanos(nanos.min(BigDecimal.valueOf(Long.MAX_VALUE)).longValue());
      }
    }
    return null;
  }

  static Duration inRange(String name, Duration duration) {
    if (duration.isNegative()) {
      throw Checks.invalid(name, duration + " is negative");
    }
    if (duration.compareTo(MAX) > 0) {
      throw Checks.invalid(name, "is longer than ten years");
    }
    return duration;
  }
}
