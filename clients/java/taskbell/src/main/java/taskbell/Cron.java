package taskbell;

import java.time.Duration;
import java.util.Locale;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** Checks the syntax of a {@code cronString}. Only a server computes its times. */
final class Cron {
  private static final Duration MIN_INTERVAL = Duration.ofMillis(100);
  private static final Set<String> SHORTHANDS =
      Set.of("@YEARLY", "@ANNUALLY", "@MONTHLY", "@WEEKLY", "@DAILY", "@MIDNIGHT", "@HOURLY");

  private Cron() {}

  /** Returns the text for the column. */
  static String check(String expression) {
    String given =
        Checks.text("cron", Text.trim(Checks.required("cron", expression)), Limits.CRON_CHARS);
    String text = Text.toPlain(given);
    String upper = text.toUpperCase(Locale.ROOT);
    if (upper.startsWith("@EVERY") || upper.startsWith("@DELAY")) {
      if (Durations.parse("cron", text.substring("@every".length())).compareTo(MIN_INTERVAL) < 0) {
        throw Checks.invalid("cron", "the shortest interval is 100ms");
      }
    } else if (upper.startsWith("TZ=") || upper.startsWith("CRON_TZ=")) {
      throw Checks.invalid("cron", "give the zone as an argument, not in the expression");
    } else if (!SHORTHANDS.contains(upper)) {
      checkFields(given, upper.split(" +"));
    }
    return given;
  }

  private static void checkFields(String expression, String[] fields) {
    if (fields.length < 5 || fields.length > 7) {
      throw Checks.invalid(
          "cron",
          "\"%s\" needs 5 fields (Unix), or 6 or 7 (Quartz), or to be a shorthand such as @daily"
              .formatted(expression));
    }
    boolean isUnix = fields.length == 5;
    int minute = isUnix ? 0 : 1;
    if (!isUnix) {
      eachItem(fields[0], CronField.SECOND::checkItem);
    }
    eachItem(fields[minute], CronField.MINUTE::checkItem);
    eachItem(fields[minute + 1], CronField.HOUR::checkItem);
    checkDays(fields[minute + 2], fields[minute + 4], isUnix);
    eachItem(fields[minute + 3], CronField.MONTH::checkItem);
    if (fields.length == 7) {
      eachItem(fields[6], CronField.YEAR::checkItem);
    }
  }

  private static void checkDays(String day, String weekday, boolean isUnix) {
    CronField weekdays = isUnix ? CronField.UNIX_WEEKDAY : CronField.QUARTZ_WEEKDAY;
    if (isUnix && (day.equals("?") || weekday.equals("?"))) {
      throw Checks.invalid("cron", "? belongs to Quartz expressions, which have 6 or 7 fields");
    }
    if (day.startsWith("L-")) {
      if (!CronField.isNumber(day.replaceFirst("^L-(.*?)W?$", "$1"), 0, 30)) {
        throw CronField.DAY.invalid("L- must be followed only by a number from 0 to 30");
      }
      if (isUnix && !weekday.equals("*")) {
        throw CronField.DAY.invalid("L-n needs * in the weekday field");
      }
    } else if (!day.equals("?")) {
      eachItem(day, Cron::checkDay);
    }
    if (!weekday.equals("?")) {
      eachItem(weekday, item -> checkWeekday(item, weekdays));
    }
    if (!isUnix
        && !day.equals("?")
        && Stream.of(weekday.split(",")).anyMatch(Cron::dependsOnNumbering)) {
      throw weekdays.invalid(
          "1 is Sunday in Quartz but Monday in Spring; write names such as MON-FRI, "
              + "or put ? in the day-of-month field for Quartz's numbers");
    }
  }

  private static void checkDay(String item) {
    if (item.equals("L") || item.equals("LW")) {
      return;
    }
    if (item.endsWith("W")) {
      CronField.DAY.value(item.substring(0, item.length() - 1));
    } else {
      CronField.DAY.checkItem(item);
    }
  }

  private static void checkWeekday(String item, CronField field) {
    String[] nth = item.split("#", 2);
    if (nth.length == 2) {
      if (!CronField.isNumber(nth[1], 1, 5)) {
        throw field.invalid("# must be followed by a number from 1 to 5");
      }
      field.value(nth[0]);
    } else if (!item.endsWith("L")) {
      field.checkItem(item);
    } else if (!item.equals("L") || field == CronField.UNIX_WEEKDAY) {
      field.value(item.substring(0, item.length() - 1));
    }
  }

  /** Whether the meaning depends on which day is number 1. It does for 2-6, but not for MON#2. */
  private static boolean dependsOnNumbering(String item) {
    String[] parts = item.split("[/#]", 2);
    boolean hasStep = parts.length == 2 && !parts[1].equals("1");
    return parts[0].matches(".*\\d.*") || item.matches("[*/].*") && hasStep;
  }

  private static void eachItem(String list, Consumer<String> check) {
    Stream.of(list.split(",", -1)).forEach(check);
  }
}
