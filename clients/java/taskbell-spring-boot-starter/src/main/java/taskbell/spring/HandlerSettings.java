package taskbell.spring;

import com.google.gson.JsonParseException;
import com.google.gson.JsonParser;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.scheduling.annotation.Scheduled;
import taskbell.Draft;
import taskbell.HandlerOptions;
import taskbell.Recurring;

/** Reads the attributes of a {@link TaskHandler}. A bad one is an IllegalArgumentException. */
final class HandlerSettings {
  private static final List<String> JSON_OPTIONS =
      List.of("shards", "max_attempts", "max_rounds", "failover", "disabled_shards");

  private final TaskHandler given;
  private final String type;
  private final UnaryOperator<String> placeholders;

  HandlerSettings(TaskHandler given, String type, UnaryOperator<String> placeholders) {
    this.given = given;
    this.type = type;
    this.placeholders = placeholders;
  }

  HandlerOptions options() {
    // This checks the type's name.
    DryRun.draft(type).save();
    var options = new HandlerOptions();
    count("maxAttempts", given.maxAttempts(), given.maxAttemptsString())
        .ifPresent(options::maxAttempts);
    count("concurrency", given.concurrency(), given.concurrencyString())
        .ifPresent(options::concurrency);
    List<Duration> waits = waits();
    if (waits.size() == 1) {
      options.backoff(waits.get(0));
    } else if (!waits.isEmpty()) {
      options.backoff(waits);
    }
    text(given.timeout())
        .ifPresent(limit -> options.timeout(duration("timeout", limit, Duration.ofMillis(1))));
    return options;
  }

  /** Apps also turn a job off with a day that never comes, such as 31 February. */
  boolean isCronDisabled() {
    return text(given.cron())
        .filter(cron -> cron.equals(Scheduled.CRON_DISABLED) || SpringCron.neverFires(cron))
        .isPresent();
  }

  String taskId() {
    return text(given.id()).orElse(type);
  }

  /** The task to declare, if there is a cron and it is not disabled. */
  Optional<Recurring> recurring() {
    String forCron =
        given.zone() + given.id() + given.shardsString() + given.mutex() + given.group();
    if (given.cron().isEmpty()
        && (!forCron.isEmpty() || given.shards() != 0 || given.options().length > 0)) {
      throw new IllegalArgumentException(
          "zone, id, shards, mutex, group and options need a cron; give other tasks theirs when you"
              + " schedule them");
    }
    return text(given.cron()).filter(cron -> !isCronDisabled()).map(this::declare);
  }

  private Recurring declare(String springCron) {
    String cron = SpringCron.expression(springCron);
    String zone = SpringCron.zone(placeholders.apply(given.zone()));
    Optional<String> mutex = text(given.mutex());
    Optional<String> group = text(given.group());
    Map<String, Object> options = taskOptions();

    Draft draft = DryRun.draft(type).id(taskId()).cron(cron, zone);
    mutex.ifPresent(draft::mutex);
    group.ifPresent(draft::group);
    options.forEach(draft::option);
    draft.save();

    var task = new Recurring(type, cron).id(taskId()).timeZone(zone);
    mutex.ifPresent(task::mutex);
    group.ifPresent(task::group);
    options.forEach(task::option);
    return task;
  }

  private Map<String, Object> taskOptions() {
    var options = new LinkedHashMap<String, Object>();
    count("shards", given.shards(), given.shardsString())
        .ifPresent(shards -> options.put("shards", shards));
    for (String option : given.options()) {
      String[] parts = placeholders.apply(option).split("=", 2);
      if (parts.length < 2) {
        throw new IllegalArgumentException("the option \"" + option + "\" is not key=value");
      }
      options.put(parts[0].strip(), optionValue(parts[0].strip(), parts[1].strip()));
    }
    return options;
  }

  private static Object optionValue(String key, String text) {
    try {
      boolean isLadder = key.equals("backoff") && text.startsWith("[");
      return isLadder || JSON_OPTIONS.contains(key) ? JsonParser.parseString(text) : text;
    } catch (JsonParseException error) {
      throw new IllegalArgumentException("the option %s cannot be \"%s\"".formatted(key, text));
    }
  }

  private Optional<String> text(String attribute) {
    return Optional.of(placeholders.apply(attribute)).filter(value -> !value.isEmpty());
  }

  private Optional<Integer> count(String name, int number, String attribute) {
    if (number != 0 && !attribute.isEmpty()) {
      throw new IllegalArgumentException("give %s or %1$sString, not both".formatted(name));
    }
    String digits = text(attribute).orElse(Integer.toString(number));
    if (!digits.matches("\\d{1,9}")) {
      throw new IllegalArgumentException(
          "%s must be a positive number, not \"%s\"".formatted(name, digits));
    }
    return Optional.of(Integer.parseInt(digits)).filter(count -> count > 0);
  }

  private List<Duration> waits() {
    return text(String.join(",", given.backoff())).stream()
        .flatMap(waits -> Stream.of(waits.split(",", -1)))
        .map(wait -> duration("backoff", wait.strip(), Duration.ZERO))
        .toList();
  }

  private static Duration duration(String name, String text, Duration min) {
    Duration duration;
    try {
      duration = DurationStyle.detectAndParse(text);
    } catch (IllegalArgumentException error) {
      throw new IllegalArgumentException(name + ": " + error.getMessage(), error);
    }
    if (duration.compareTo(min) < 0) {
      throw new IllegalArgumentException(
          "%s must be at least %d ms".formatted(name, min.toMillis()));
    }
    return duration;
  }
}
