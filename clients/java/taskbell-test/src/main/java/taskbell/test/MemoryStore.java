package taskbell.test;

import java.time.Clock;
import java.time.Instant;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.UnaryOperator;
import taskbell.Schedule;
import taskbell.spi.NewTask;
import taskbell.spi.TaskStore;

/** The rows of {@link InMemoryTasks}. */
final class MemoryStore implements TaskStore {
  private record Row(
      NewTask task, Instant createdAt, Schedule schedule, Instant dueAt, boolean paused) {
    Row withPaused(boolean isPaused) {
      return new Row(task, createdAt, schedule, dueAt, isPaused);
    }

    ScheduledTask toTask() {
      return new ScheduledTask(
          task.id(),
          task.type(),
          task.data(),
          task.context(),
          task.options(),
          createdAt,
          dueAt,
          schedule.cronString().orElse(null),
          schedule.zone(),
          task.mutex(),
          task.canary(),
          task.priority(),
          task.group(),
          paused);
    }
  }

  private final Clock clock;
  private final Map<String, Row> rows = new LinkedHashMap<>();

  MemoryStore(Clock clock) {
    this.clock = clock;
  }

  synchronized List<ScheduledTask> all() {
    return rows.values().stream().map(Row::toTask).toList();
  }

  synchronized void clear() {
    rows.clear();
  }

  @Override
  public synchronized Set<String> insert(List<NewTask> tasks) {
    Instant now = clock.instant();
    List<Row> wanted =
        tasks.stream()
            .map(
                task ->
                    new Row(
                        task, now, task.schedule(), task.schedule().dueAt(now).orElse(null), false))
            .toList();
    var created = new HashSet<String>();
    for (Row row : wanted) {
      if (rows.putIfAbsent(row.task().id(), row) == null) {
        created.add(row.task().id());
      }
    }
    return created;
  }

  @Override
  public boolean reschedule(String id, Schedule schedule) {
    Instant due = schedule.dueAt(clock.instant()).orElse(null);
    return update(id, row -> new Row(row.task(), row.createdAt(), schedule, due, row.paused()));
  }

  @Override
  public boolean pause(String id) {
    return update(id, row -> row.withPaused(true));
  }

  @Override
  public boolean resume(String id) {
    return update(id, row -> row.withPaused(false));
  }

  @Override
  public synchronized boolean delete(String id) {
    return rows.remove(id) != null;
  }

  private synchronized boolean update(String id, UnaryOperator<Row> edit) {
    return rows.computeIfPresent(id, (key, row) -> edit.apply(row)) != null;
  }
}
