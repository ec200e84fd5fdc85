package taskbell;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.List;
import java.util.stream.Collectors;

/** The arguments of {@link Draft#debounce}, and the SQL that saves such a task. */
record Debounce(Duration quiet, Duration maxWait) {
  private static final List<String> REPLACED =
      List.of(
          "type",
          "firstTriggerTime",
          "cronString",
          "timeZoneId",
          "dataMap",
          "contextMap",
          "options",
          "mutexId",
          "canaryVersion",
          "priority",
          "groupId");

  /** A burst keeps the upper bound of its first save. Servers clear it when the round opens. */
  private static final String BOUND =
      "CASE WHEN Task.debounceUntil IS NULL OR Task.nextTriggerTime > Task.debounceUntil"
          + " OR Task.status IN (3, 4, 5) THEN %s ELSE Task.debounceUntil END";

  /** MySQL assigns from left to right, so {@code status} must be last. */
  private static final String MOVE =
      "debounceUntil = %1$s, "
          + "debounceAt = CASE WHEN Task.openRound IS NOT NULL THEN %2$s END, "
          + "nextTriggerTime = "
          + "CASE WHEN Task.openRound IS NULL THEN %2$s ELSE Task.nextTriggerTime END, "
          + "status = CASE WHEN Task.status IN (3, 4, 5) THEN 0 ELSE Task.status END";

  Debounce {
    if (Durations.inRange("debounce", Checks.required("quiet", quiet)).isZero()) {
      throw invalid("the quiet time must be longer than zero");
    }
    if (Durations.inRange("maxWait", Checks.required("maxWait", maxWait)).compareTo(quiet) < 0) {
      throw invalid("maxWait must be at least the quiet time");
    }
  }

  /** Checks the rest of the draft, and returns the task's schedule. */
  Schedule scheduleOf(Draft draft, JsonObject options) {
    if (draft.id == null) {
      throw invalid("needs an id");
    }
    if (!draft.schedule.equals(Schedule.now())) {
      throw invalid("sets the task's time, so it takes no schedule");
    }
    if (options.has("after") || TaskOptions.isOrdered(options)) {
      throw invalid("cannot be combined with `after` or `ordered`");
    }
    return Schedule.after(quiet);
  }

  /**
   * The clause that makes an INSERT replace the task and move its time. Unlike an INSERT and then
   * an UPDATE, it takes the row's exclusive lock at once, so two saves cannot deadlock.
   */
  static String upsert(Engine engine) {
    String replace =
        REPLACED.stream()
            .map(column -> column + " = " + engine.inserted(column) + ", ")
            .collect(Collectors.joining());
    String bound = BOUND.formatted(engine.inserted("debounceUntil"));
    String time = engine.least(engine.inserted("nextTriggerTime"), bound);
    return engine.onTakenId() + replace + MOVE.formatted(bound, time);
  }

  private static IllegalArgumentException invalid(String cause) {
    return Checks.invalid("debounce", cause);
  }
}
