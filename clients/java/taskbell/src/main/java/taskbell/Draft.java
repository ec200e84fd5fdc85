package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** A task from {@link Tasks#schedule}. It does nothing until it is saved, and is due at once. */
public final class Draft {
  final String type;
  final JsonElement data;
  final Map<String, Object> options = new LinkedHashMap<>();
  String id;
  Schedule schedule = Schedule.now();
  Debounce debounce;
  JsonElement context = JsonNull.INSTANCE;
  String mutex;
  String group;
  String canary;
  boolean inheritsCanary = true;
  int priority = Limits.DEFAULT_PRIORITY;
  private final Tasks tasks;
  private final Values values;

  Draft(Tasks tasks, Values values, String type, JsonElement data) {
    this.values = values;
    this.tasks = tasks;
    this.type = type;
    this.data = data;
  }

  /** The task's id. It is unique in the app, so a task that is saved twice exists once. */
  public Draft id(String id) {
    this.id = Checks.required("id", id);
    return this;
  }

  /** Runs once, after this delay on the database's clock. */
  public Draft after(Duration delay) {
    return when(Schedule.after(delay));
  }

  /** Runs once, at this time. */
  public Draft at(Instant time) {
    return when(Schedule.at(time));
  }

  /** Runs at each time of a cron expression, in GMT. */
  public Draft cron(String expression) {
    return when(Schedule.cron(expression));
  }

  /** Runs at each time of a cron expression, in a zone such as {@code Asia/Shanghai}. */
  public Draft cron(String expression, String zone) {
    return when(Schedule.cron(expression, zone));
  }

  /** Runs at each time of a cron expression, in this zone. */
  public Draft cron(String expression, ZoneId zone) {
    return when(Schedule.cron(expression, zone));
  }

  /** Runs on any schedule, such as {@link Schedule#every}. */
  public Draft when(Schedule schedule) {
    this.schedule = Checks.required("schedule", schedule);
    return this;
  }

  /**
   * Runs once the {@link #id} has not been saved for the quiet time, but at most {@code maxWait}
   * after the first of those saves. Each save replaces the task, and one during the run gives one
   * more run.
   */
  public Draft debounce(Duration quiet, Duration maxWait) {
    debounce = new Debounce(quiet, maxWait);
    return this;
  }

  /** Runs with the same mutex never overlap. */
  public Draft mutex(String mutex) {
    this.mutex = mutex;
    return this;
  }

  /**
   * Runs after the ordered tasks of its {@link #mutex} that were saved before it. One that waits
   * for a retry holds back the later ones, and so does a failed one until it is rerun or deleted.
   */
  public Draft ordered() {
    return option("ordered", true);
  }

  /** From 0 to 4, and 2 by default. Higher priorities run first. */
  public Draft priority(int priority) {
    this.priority = priority;
    return this;
  }

  /** The task's owner, such as a tenant. Groups take turns, and can have limits of their own. */
  public Draft group(String group) {
    this.group = group;
    return this;
  }

  /** Runs only on workers of this canary version. */
  public Draft canary(String version) {
    canary = version;
    return this;
  }

  /** Runs only on stable workers, even if a canary's handler schedules it. */
  public Draft stable() {
    canary = null;
    inheritsCanary = false;
    return this;
  }

  /**
   * JSON that the handler gets in addition to the data, such as a tenant. The current trace is
   * added to an object that has no {@code traceparent}.
   */
  public Draft context(Object context) {
    this.context = values.encode("context", context);
    return this;
  }

  /** How many failed attempts end a run. */
  public Draft maxAttempts(int count) {
    return option("max_attempts", count);
  }

  /** The wait before the first retry. It doubles with each failure, up to an hour. */
  public Draft backoff(Duration wait) {
    return option("backoff", wait);
  }

  /**
   * A retry ladder: the exact wait before each retry, of which the last repeats. It has 1 to 100
   * waits, and {@link #maxAttempts} defaults to one more than their number.
   */
  public Draft backoff(List<Duration> waits) {
    return option("backoff", waits);
  }

  /** Skips a round that has not started this long after its time. A one-shot task then fails. */
  public Draft expiresAfter(Duration limit) {
    return option("expires_after", limit);
  }

  /** How long an attempt may take. */
  public Draft timeout(Duration limit) {
    return option("timeout", limit);
  }

  /** Splits each round into this many runs. */
  public Draft shards(int count) {
    return option("shards", count);
  }

  /** Sets any key of the task's {@code options}. The value may be a Duration or an Instant. */
  public Draft option(String key, Object value) {
    options.put(Objects.toString(key), value);
    return this;
  }

  /** Inserts the task, unless its id is taken. {@link Tasks} lists the exceptions. */
  public Saved save() {
    return tasks.saveAll(List.of(this)).get(0);
  }
}
