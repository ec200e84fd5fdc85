package taskbell.test;

import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import taskbell.TaskClient;

/** Describes tasks for {@link ScheduledTasks}. Each method returns a narrower copy. */
public final class ExpectedTask {
  record Context(TaskClient client, Instant now, Duration precision) {}

  private record Condition(String text, Function<Context, Predicate<ScheduledTask>> test) {}

  private static final ExpectedTask ANY = new ExpectedTask(List.of());

  private final List<Condition> conditions;

  private ExpectedTask(List<Condition> conditions) {
    this.conditions = conditions;
  }

  public static ExpectedTask anyTask() {
    return ANY;
  }

  /** A task of this type. As on a server, case does not matter. */
  public static ExpectedTask task(String type) {
    return ANY.and("type " + type, task -> isSameName(type, task.type()));
  }

  /** A task of the type that belongs to this class of data. */
  public static ExpectedTask task(Class<?> data) {
    return ANY.andIn(
        "the type of " + data.getSimpleName(),
        context -> task(context.client().typeOf(data)).resolve(context));
  }

  /** A task with this data, of the type that belongs to its class. */
  public static ExpectedTask task(Object data) {
    return task(data.getClass()).data(data);
  }

  public ExpectedTask id(String id) {
    return and("id " + id, task -> task.id().equals(id));
  }

  /** Compares the data as JSON, in which the order of keys does not matter. */
  public ExpectedTask data(Object data) {
    return andIn(
        "data " + data,
        context -> {
          var expected = JsonValues.encode(context.client().codec(), data);
          return task -> JsonValues.isSame(expected, JsonValues.parse(task.data()));
        });
  }

  /** Due at this time, which is stored to the millisecond. */
  public ExpectedTask at(Instant time) {
    return and(
        "due at " + time,
        task ->
            task.dueAt() != null
                && !task.dueAt().isBefore(time)
                && task.dueAt().isBefore(time.plusMillis(1)));
  }

  /** Given this delay, when it was created or at some time since. */
  public ExpectedTask after(Duration delay) {
    return andIn(
        "due after " + delay,
        context ->
            task -> {
              Instant given = task.dueAt() == null ? Instant.MIN : task.dueAt().minus(delay);
              return !given.isBefore(task.createdAt().minus(context.precision()))
                  && !given.isAfter(context.now().plusMillis(1));
            });
  }

  public ExpectedTask cron(String expression) {
    return and("cron " + expression, task -> expression.equals(task.cron()));
  }

  public ExpectedTask cron(String expression, String zone) {
    return cron(expression).and("zone " + zone, task -> isSameName(zone, task.zone()));
  }

  public ExpectedTask group(String group) {
    return and("group " + group, task -> group.equals(task.group()));
  }

  /** An ordered task of this mutex. */
  public ExpectedTask orderedIn(String mutex) {
    return and(
        "ordered in the mutex " + mutex,
        task ->
            isSameName(mutex, task.mutex())
                && JsonValues.parse(task.options()) instanceof JsonObject options
                && options.get("ordered") instanceof JsonPrimitive flag
                && flag.getAsString().strip().matches("(?i)true|1"));
  }

  public ExpectedTask paused() {
    return and("status paused", ScheduledTask::paused);
  }

  /** Adds any other condition. The description is for the failure's message. */
  public ExpectedTask and(String description, Predicate<ScheduledTask> condition) {
    Objects.requireNonNull(condition);
    return andIn(description, context -> condition);
  }

  @Override
  public String toString() {
    return conditions.isEmpty()
        ? "any type"
        : conditions.stream().map(Condition::text).collect(Collectors.joining(", "));
  }

  Predicate<ScheduledTask> resolve(Context context) {
    return conditions.stream()
        .map(condition -> condition.test().apply(context))
        .reduce(task -> true, Predicate::and);
  }

  private ExpectedTask andIn(String text, Function<Context, Predicate<ScheduledTask>> test) {
    var narrower = new ArrayList<>(conditions);
    narrower.add(new Condition(text, test));
    return new ExpectedTask(narrower);
  }

  private static boolean isSameName(String expected, String actual) {
    return actual != null && expected.strip().equalsIgnoreCase(actual.strip());
  }
}
