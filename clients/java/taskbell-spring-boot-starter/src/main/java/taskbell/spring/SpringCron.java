package taskbell.spring;

import java.time.DayOfWeek;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.temporal.ChronoField;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.function.UnaryOperator;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.springframework.scheduling.support.CronExpression;
import org.springframework.util.StringUtils;

/**
 * Translates the cron and zone of {@code @Scheduled} to Taskbell's dialect. What both read alike is
 * kept, so that the console shows what the author wrote. The rest is spelled out with the values
 * that the app's own version of Spring finds.
 */
final class SpringCron {
  /** A Monday that also begins a year, so that every field is at its first value. */
  private static final LocalDateTime START = LocalDateTime.of(2024, 1, 1, 0, 0);

  private static final String VALUE = "(?:\\d{1,2}|[A-Z]{3})";
  private static final Pattern READ_ALIKE =
      Pattern.compile("(?:\\*|%1$s(?:-%1$s)?)(?:/(\\d{1,2}))?".formatted(VALUE));
  private static final int MAX_WEEKS_IN_MONTH = 5;
  private static final int MAX_DAYS_BEFORE_LAST = 30;

  private enum Field {
    SECOND("%s * * * * *", ChronoField.SECOND_OF_MINUTE),
    MINUTE("0 %s * * * *", ChronoField.MINUTE_OF_HOUR),
    HOUR("0 0 %s * * *", ChronoField.HOUR_OF_DAY),
    DAY("0 0 0 %s * *", ChronoField.DAY_OF_MONTH),
    MONTH("0 0 0 1 %s *", ChronoField.MONTH_OF_YEAR),
    WEEKDAY("0 0 0 * * %s", ChronoField.DAY_OF_WEEK);

    private final String template;
    private final ChronoField unit;

    Field(String template, ChronoField unit) {
      this.template = template;
      this.unit = unit;
    }

    int size() {
      return (int) (unit.range().getMaximum() - unit.range().getMinimum() + 1);
    }

    /** The values that Spring matches with one item of this field's list. */
    SortedSet<Integer> values(String item) {
      var expression = CronExpression.parse(template.formatted(item));
      var values = new TreeSet<Integer>();
      LocalDateTime time = expression.next(START.minusSeconds(1));
      while (time != null && values.add(time.get(unit))) {
        time = expression.next(time);
      }
      return values;
    }

    String translate(String item) {
      var parts = READ_ALIKE.matcher(item);
      if (parts.matches()
          && (parts.group(1) == null || Integer.parseInt(parts.group(1)) <= size())) {
        return item;
      }
      SortedSet<Integer> values = values(item);
      return values.size() == size() ? "*" : StringUtils.collectionToCommaDelimitedString(values);
    }
  }

  private SpringCron() {}

  /**
   * Throws {@link IllegalArgumentException} if Spring rejects it, or Taskbell has no equivalent.
   */
  static String expression(String spring) {
    // The text of a parsed macro is its six fields.
    String text = CronExpression.parse(spring).toString().toUpperCase(Locale.ROOT);
    String[] fields = StringUtils.tokenizeToStringArray(text, " ");
    if (fields[3].contains("L-") && fields[3].contains(",")) {
      throw new IllegalArgumentException(
          "L-n cannot be part of a list in \"%s\": give it a task of its own".formatted(spring));
    }
    return String.join(
        " ",
        eachItem(fields[0], Field.SECOND::translate),
        eachItem(fields[1], Field.MINUTE::translate),
        eachItem(fields[2], Field.HOUR::translate),
        eachItem(fields[3], SpringCron::day),
        eachItem(fields[4], Field.MONTH::translate),
        eachItem(fields[5], SpringCron::weekday));
  }

  static boolean neverFires(String spring) {
    return CronExpression.parse(spring).next(START) == null;
  }

  /** An empty text means the JVM's zone. */
  static String zone(String spring) {
    ZoneId zone =
        spring.isEmpty()
            ? ZoneId.systemDefault()
            : StringUtils.parseTimeZoneString(spring).toZoneId();
    if (zone.normalized() instanceof ZoneOffset offset) {
      return offset.equals(ZoneOffset.UTC) ? "UTC" : offset.getId();
    }
    return zone.getId();
  }

  private static String eachItem(String field, UnaryOperator<String> translation) {
    return Arrays.stream(field.split(",")).map(translation).collect(Collectors.joining(","));
  }

  private static String day(String item) {
    if (item.equals("L") || item.equals("LW")) {
      return item;
    }
    if (item.startsWith("L")) {
      return "L-" + atMost(MAX_DAYS_BEFORE_LAST, item.substring(2), item);
    }
    if (item.endsWith("W")) {
      return Integer.parseInt(item.substring(0, item.length() - 1)) + "W";
    }
    return Field.DAY.translate(item);
  }

  /** Always writes names, because the two dialects number the weekdays differently. */
  private static String weekday(String item) {
    if (item.endsWith("L")) {
      return weekday(item.substring(0, item.length() - 1)) + "L";
    }
    String[] parts = item.split("#");
    if (parts.length == 2) {
      return weekday(parts[0]) + "#" + atMost(MAX_WEEKS_IN_MONTH, parts[1], item);
    }
    SortedSet<Integer> days = Field.WEEKDAY.values(item);
    if (days.size() == Field.WEEKDAY.size()) {
      return "*";
    }
    List<String> names = new ArrayList<>();
    days.forEach(day -> names.add(DayOfWeek.of(day).name().substring(0, 3)));
    boolean isRange = days.size() > 2 && days.last() - days.first() == days.size() - 1;
    return isRange ? names.get(0) + "-" + names.get(names.size() - 1) : String.join(",", names);
  }

  private static long atMost(int max, String digits, String item) {
    long number = Long.parseLong(digits);
    if (number > max) {
      throw new IllegalArgumentException(item + " in the cron is a day that no month has");
    }
    return number;
  }
}
