package taskbell;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.time.DateTimeException;
import java.time.Duration;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.time.ZonedDateTime;
import java.time.temporal.Temporal;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Checks the {@code options} column, so that no row is saved only to become invalid. */
final class TaskOptions {
  private static final int MAX_SHARDS = 10_000;
  private static final int MAX_PARENTS = 100;
  private static final int MAX_WAITS = 100;
  private static final List<String> FOR_RECURRING = List.of("until", "max_rounds", "calendar");
  private static final Values PLAIN = new Values(JsonCodec.standard());

  private TaskOptions() {}

  /** Returns the options that are set. */
  static JsonObject check(
      Map<String, Object> given, String id, boolean isRecurring, boolean hasMutex) {
    var options = new JsonObject();
    given.forEach(
        (key, value) -> {
          JsonElement json = toJson(key, value);
          Runnable check = checkOf(key, json, id);
          if (isSet(key, json)) {
            check.run();
            options.add(key, json);
          }
        });
    for (String key : FOR_RECURRING) {
      if (options.has(key) && !isRecurring) {
        throw Checks.invalid(key, "needs a cron");
      }
    }
    if (options.has("after") && isRecurring) {
      throw Checks.invalid("after", "a task with parents has no cron of its own");
    }
    if (options.has("shards")
        && word(options.get("shards")).equals("broadcast")
        && options.has("strategy")
        && !word(options.get("strategy")).equals("any")) {
      throw Checks.invalid("strategy", "a broadcast goes to every worker, so it takes none");
    }
    if (isOrdered(options)) {
      if (!hasMutex) {
        throw Checks.invalid("ordered", "needs a mutex, whose tasks it puts in order");
      }
      if (isRecurring || options.has("after")) {
        throw Checks.invalid("ordered", "is for one-shot tasks, with no cron or parents");
      }
    }
    return options;
  }

  /** Checks a retry ladder, and returns it as JSON. */
  static JsonElement ladder(List<Duration> waits) {
    JsonElement ladder = toJson("backoff", Checks.required("backoff", waits));
    backoff(ladder);
    return ladder;
  }

  static boolean isOrdered(JsonObject options) {
    return options.has("ordered") && word(options.get("ordered")).matches("true|1");
  }

  /** Writes times and durations as text, also in a list. */
  private static JsonElement toJson(String key, Object value) {
    if (value instanceof Collection<?> members) {
      var list = new JsonArray();
      members.forEach(member -> list.add(toJson(key, member)));
      return list;
    }
    if (value instanceof Duration duration) {
      return new JsonPrimitive(Durations.format(key, duration));
    }
    if (value instanceof ZonedDateTime time) {
      return new JsonPrimitive(time.toInstant().toString());
    }
    return PLAIN.encode(key, value instanceof Temporal ? value.toString() : value);
  }

  /** Returns the check for the key's value. Throws for an unknown key, even one with no value. */
  private static Runnable checkOf(String key, JsonElement value, String id) {
    return switch (key) {
      case "max_attempts", "max_rounds" -> () -> count(key, value, Integer.MAX_VALUE);
      case "backoff" -> () -> backoff(value);
      case "jitter", "misfire_after" -> () -> Durations.parse(key, string(key, value));
      case "timeout", "expires_after" -> () -> positive(key, string(key, value));
      case "finish_by" -> () -> finishBy(string(key, value));
      case "until" -> () -> until(string(key, value));
      case "misfire" -> () -> oneOf(key, value, "once|skip|all", "once, skip or all");
      case "failover", "ordered" -> () -> oneOf(key, value, "true|false|1|0", "true or false");
      case "strategy" -> () -> strategy(value);
      case "calendar", "description" -> () -> string(key, value);
      case "after" -> () -> parents(value, id);
      case "shards" -> () -> shards(value);
      case "shard_params" -> () -> shardParameters(string(key, value));
      case "disabled_shards" -> () -> disabledShards(value);
      default -> throw Checks.invalid("option", "there is none named \"" + key + "\"");
    };
  }

  private static boolean isSet(String key, JsonElement value) {
    // A blank `after` is an error, since ignoring it would start the task before its parent.
    boolean isBlank = isString(value) && Text.trim(value.getAsString()).isEmpty();
    return !value.isJsonNull() && (!isBlank || key.equals("after"));
  }

  private static boolean isString(JsonElement value) {
    return value instanceof JsonPrimitive primitive && primitive.isString();
  }

  private static String string(String key, JsonElement value) {
    if (!isString(value)) {
      throw Checks.invalid(key, value + " is not text");
    }
    return value.getAsString();
  }

  /** The value without its quotes, if it has any. */
  private static String word(JsonElement value) {
    return isString(value)
        ? Text.toPlain(value.getAsString()).toLowerCase(Locale.ROOT)
        : value.toString();
  }

  private static void oneOf(String key, JsonElement value, String pattern, String expected) {
    if (!word(value).matches(pattern)) {
      throw Checks.invalid(key, value + " is not " + expected);
    }
  }

  private static void count(String key, JsonElement value, int max) {
    String digits = word(value);
    long count = digits.matches("\\d{1,10}") ? Long.parseLong(digits) : 0;
    if (count < 1 || count > max) {
      throw Checks.invalid(key, value + " is not a whole number from 1 to " + max);
    }
  }

  private static void positive(String key, String text) {
    if (Durations.parse(key, text).isZero()) {
      throw Checks.invalid(key, "must be longer than zero");
    }
  }

  private static void backoff(JsonElement value) {
    List<JsonElement> waits = oneOrMany(value);
    if (waits.isEmpty() || waits.size() > MAX_WAITS) {
      throw Checks.invalid("backoff", "a list needs 1 to " + MAX_WAITS + " waits");
    }
    waits.forEach(wait -> Durations.parse("backoff", string("backoff", wait)));
  }

  private static List<JsonElement> oneOrMany(JsonElement value) {
    return value instanceof JsonArray list ? list.asList() : List.of(value);
  }

  private static void finishBy(String text) {
    String plain = Text.toPlain(text);
    if (!plain.contains(":")) {
      positive("finish_by", text);
    } else if (!plain.matches("([01]?\\d|2[0-3])(:[0-5]\\d){1,2}")) {
      throw Checks.invalid("finish_by", "\"" + text + "\" is not a time of day such as 06:00");
    }
  }

  private static void until(String text) {
    String iso = Text.toPlain(text).replaceFirst(" ", "T");
    try {
      LocalDate day = LocalDate.parse(iso.split("T", 2)[0]);
      if (iso.matches(".*T.*[Z+-].*")) {
        Times.inRange("until", OffsetDateTime.parse(iso).toInstant());
      } else if (iso.contains("T")) {
        LocalDateTime.parse(iso);
      }
      if (day.getYear() < 1000 || day.getYear() > 9999) {
        throw Checks.invalid("until", "the year needs four digits");
      }
    } catch (DateTimeException error) {
      throw Checks.invalid(
          "until", "\"" + text + "\" is not a date or time such as 2030-01-31T18:00:00Z");
    }
  }

  private static void strategy(JsonElement value) {
    oneOf(
        "strategy",
        value,
        "any|average|avg_allocation|odevity|round[_-]robin|weighted|custom *:.+",
        "any, average, odevity, round_robin, weighted or custom:NAME");
  }

  private static void parents(JsonElement value, String id) {
    List<JsonElement> parents = oneOrMany(value);
    if (parents.isEmpty() || parents.size() > MAX_PARENTS) {
      throw Checks.invalid("after", "needs 1 to " + MAX_PARENTS + " ids");
    }
    for (JsonElement parent : parents) {
      if (Checks.id("after", string("after", parent)).equals(id)) {
        throw Checks.invalid("after", "a task cannot follow itself");
      }
    }
  }

  private static void shards(JsonElement value) {
    if (!word(value).equals("broadcast")) {
      count("shards", value, MAX_SHARDS);
    }
  }

  private static void shardParameters(String text) {
    for (String pair : text.strip().split(",")) {
      String[] parts = pair.split("=", 2);
      String value = parts.length < 2 ? "" : parts[1].strip().replaceFirst("=+$", "");
      boolean isFullWidth = value.contains("，") && value.contains("＝");
      if (!Text.toPlain(parts[0]).matches("\\d{1,9}")
          || value.isEmpty()
          || value.contains("=")
          || isFullWidth) {
        throw Checks.invalid(
            "shard_params", "\"" + pair + "\" is not written as in \"0=Beijing,1=Shanghai\"");
      }
    }
  }

  private static void disabledShards(JsonElement value) {
    if (!(value instanceof JsonArray list)
        || !list.asList().stream().allMatch(shard -> shard.toString().matches("\\d{1,9}"))) {
      throw Checks.invalid("disabled_shards", value + " is not a list of shard indexes");
    }
  }
}
