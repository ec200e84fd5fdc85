package taskbell.test;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.stream.Collectors;
import taskbell.TaskClient;

/** Assertions on the tasks and signals that exist, in {@link InMemoryTasks} or in a database. */
public abstract sealed class ScheduledTasks permits InMemoryTasks, TaskTable {
  private static final int MAX_LISTED = 20;

  final TaskClient client;

  ScheduledTasks(TaskClient client) {
    this.client = client;
  }

  /** The {@code Task} table as this connection sees it at each assertion. */
  public static ScheduledTasks in(Connection connection) {
    return in(connection, defaultClient());
  }

  /** The same, with your client's codec and types for expected data. */
  public static ScheduledTasks in(Connection connection, TaskClient client) {
    return new TaskTable(connection, client);
  }

  static TaskClient defaultClient() {
    return TaskClient.builder().servers().build();
  }

  /** Every task. In a database, that includes those that have finished. */
  public abstract List<ScheduledTask> all();

  /** The tasks that match. */
  public final List<ScheduledTask> matching(ExpectedTask expected) {
    List<ScheduledTask> tasks = all();
    var context = new ExpectedTask.Context(client, now(), precision());
    return tasks.stream().filter(expected.resolve(context)).toList();
  }

  /** Asserts that exactly one task matches, and returns it. */
  public final ScheduledTask assertScheduled(ExpectedTask expected) {
    return assertScheduled(1, expected).get(0);
  }

  /** Asserts that exactly this many tasks match, and returns them. */
  public final List<ScheduledTask> assertScheduled(int count, ExpectedTask expected) {
    List<ScheduledTask> found = matching(expected);
    if (found.size() != count) {
      String wanted = count == 0 ? "no task" : count == 1 ? "one task" : count + " tasks";
      String shown = found.isEmpty() ? " The tasks are:" + list(all()) : list(found);
      throw new AssertionError(
          "Expected %s with %s, but found %s.%s".formatted(wanted, expected, found.size(), shown));
    }
    return found;
  }

  public final void assertNotScheduled(ExpectedTask unexpected) {
    assertScheduled(0, unexpected);
  }

  public final void assertNothingScheduled() {
    List<ScheduledTask> tasks = all();
    if (!tasks.isEmpty()) {
      throw new AssertionError("Expected no task, but found " + tasks.size() + "." + list(tasks));
    }
  }

  /** Every signal, oldest first. In a database, only those that no run has taken are certain. */
  public abstract List<SentSignal> signals();

  /** Asserts that the task was sent exactly one signal of this name, and returns it. */
  public final SentSignal assertSignalled(String id, String name) {
    List<SentSignal> all = signals();
    List<SentSignal> found =
        all.stream().filter(sent -> sent.taskId().equals(id) && sent.name().equals(name)).toList();
    if (found.size() != 1) {
      throw new AssertionError(
          "Expected one signal %s for %s, but found %s. The signals are:%s"
              .formatted(name, id, found.size(), list(all)));
    }
    return found.get(0);
  }

  /** Also asserts that the signal has this data. */
  public final SentSignal assertSignalled(String id, String name, Object data) {
    SentSignal sent = assertSignalled(id, name);
    JsonElement expected =
        data == null ? new JsonObject() : JsonValues.encode(client.codec(), data);
    if (!JsonValues.isSame(expected, JsonValues.parse(sent.data()))) {
      throw new AssertionError("Expected the data " + expected + ", but found " + sent);
    }
    return sent;
  }

  public final void assertNothingSignalled() {
    List<SentSignal> all = signals();
    if (!all.isEmpty()) {
      throw new AssertionError("Expected no signal, but found " + all.size() + "." + list(all));
    }
  }

  abstract Instant now();

  /** How exact a task's creation time is. */
  abstract Duration precision();

  private static String list(List<?> tasks) {
    if (tasks.isEmpty()) {
      return " none";
    }
    String more =
        tasks.size() > MAX_LISTED ? "\n  and " + (tasks.size() - MAX_LISTED) + " more" : "";
    return tasks.stream().limit(MAX_LISTED).map(task -> "\n  " + task).collect(Collectors.joining())
        + more;
  }
}
