package taskbell;

import java.time.DayOfWeek;
import java.time.Month;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** The syntax that all fields of a cron expression share: values, names, ranges and steps. */
enum CronField {
  SECOND("second", 0, 59, 60, List.of()),
  MINUTE("minute", 0, 59, 60, List.of()),
  HOUR("hour", 0, 23, 24, List.of()),
  DAY("day-of-month", 1, 31, 31, List.of()),
  MONTH("month", 1, 12, 12, Stream.of(Month.values()).map(Month::name).toList()),
  QUARTZ_WEEKDAY("weekday", 1, 7, 7, weekdays()),
  UNIX_WEEKDAY("weekday", 0, 7, 7, weekdays()),
  YEAR("year", 1970, 2199, 229, List.of());

  private final String label;
  private final int min;
  private final int max;
  private final int maxStep;

  /** The names of the values from {@code min} on. */
  private final List<String> names;

  CronField(String label, int min, int max, int maxStep, List<String> names) {
    this.label = label;
    this.min = min;
    this.max = max;
    this.maxStep = maxStep;
    this.names = names;
  }

  static boolean isNumber(String text, int min, int max) {
    return text.matches("0*\\d{1,4}")
        && Integer.parseInt(text) >= min
        && Integer.parseInt(text) <= max;
  }

  IllegalArgumentException invalid(String cause) {
    return Checks.invalid("cron", "in the " + label + " field, " + cause);
  }

  /** Checks {@code *}, {@code a} or {@code a-b}, each with an optional {@code /step}. */
  void checkItem(String item) {
    String[] parts = item.split("/", 2);
    if (parts.length == 2 && !isNumber(parts[1], 1, maxStep)) {
      throw invalid("the step after / must be a number from 1 to " + maxStep);
    }
    if (item.isEmpty()) {
      throw invalid("a list has an empty item; put no space around a comma");
    }
    if (parts[0].isEmpty() || parts[0].equals("*")) {
      return;
    }
    String[] ends = parts[0].split("-", 2);
    int first = value(ends[0]);
    int last = value(ends[ends.length - 1]);
    // Any other range may wrap around.
    if (this == YEAR && first > last) {
      throw invalid(first + " is after " + last);
    }
  }

  /** Reads one number, or a name cut to three letters or more. */
  int value(String text) {
    for (int index = 0; index < names.size(); index++) {
      if (text.length() >= 3 && names.get(index).startsWith(text)) {
        return min + index;
      }
    }
    if (!isNumber(text, min, max)) {
      String orName = names.isEmpty() ? "" : ", or a name";
      throw invalid("\"%s\" is not a number from %s to %s%s".formatted(text, min, max, orName));
    }
    return Integer.parseInt(text);
  }

  private static List<String> weekdays() {
    return IntStream.range(0, 7).mapToObj(day -> DayOfWeek.SUNDAY.plus(day).name()).toList();
  }
}
