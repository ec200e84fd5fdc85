package taskbell.test;

import java.time.Clock;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.UnaryOperator;
import taskbell.Schedule;
import taskbell.spi.NewTask;
import taskbell.spi.TaskEnd;
import taskbell.spi.TaskStore;

/** The rows of {@link InMemoryTasks}. */
final class MemoryStore implements TaskStore {
  private record Row(
      NewTask task,
      Instant createdAt,
      Schedule schedule,
      Instant dueAt,
      Instant debounceUntil,
      boolean paused) {
    static Row of(NewTask task, Instant now) {
      Instant due = task.schedule().dueAt(now).orElse(null);
      Instant bound =
          task.isDebounced() ? Schedule.after(task.maxWait()).dueAt(now).orElseThrow() : null;
      return new Row(task, now, task.schedule(), due, bound, false);
    }

    /** No task runs here, so a burst of saves never ends. */
    Row debouncedBy(Row next) {
      boolean inBurst = debounceUntil != null && (dueAt == null || !dueAt.isAfter(debounceUntil));
      Instant bound = inBurst ? debounceUntil : next.debounceUntil;
      Instant due = next.dueAt.isBefore(bound) ? next.dueAt : bound;
      return new Row(next.task, createdAt, next.schedule, due, bound, paused);
    }

    Row withSchedule(Schedule next, Instant due) {
      return new Row(task, createdAt, next, due, debounceUntil, paused);
    }

    Row withPaused(boolean isPaused) {
      return new Row(task, createdAt, schedule, dueAt, debounceUntil, isPaused);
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
  private final List<SentSignal> signals = new ArrayList<>();
  private final Map<String, TaskEnd> ends = new HashMap<>();

  MemoryStore(Clock clock) {
    this.clock = clock;
  }

  synchronized List<ScheduledTask> all() {
    return rows.values().stream().map(Row::toTask).toList();
  }

  synchronized void clear() {
    rows.clear();
    signals.clear();
    ends.clear();
  }

  synchronized List<SentSignal> signals() {
    return List.copyOf(signals);
  }

  synchronized void end(String id, TaskEnd end) {
    ends.put(id, end);
  }

  @Override
  public synchronized Set<String> insert(List<NewTask> tasks) {
    Instant now = clock.instant();
    List<Row> wanted = tasks.stream().map(task -> Row.of(task, now)).toList();
    var created = new HashSet<String>();
    for (Row row : wanted) {
      if (row.task().isDebounced()) {
        rows.merge(row.task().id(), row, Row::debouncedBy);
      } else if (rows.putIfAbsent(row.task().id(), row) == null) {
        created.add(row.task().id());
      }
    }
    return created;
  }

  @Override
  public boolean reschedule(String id, Schedule schedule) {
    Instant due = schedule.dueAt(clock.instant()).orElse(null);
    return update(id, row -> row.withSchedule(schedule, due));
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

  @Override
  public synchronized void signal(String id, String name, String data) {
    signals.add(new SentSignal(id, name, data == null ? "{}" : data));
  }

  @Override
  public synchronized TaskEnd readEnd(String id) {
    var state = rows.containsKey(id) ? TaskEnd.State.UNFINISHED : TaskEnd.State.MISSING;
    return ends.getOrDefault(id, new TaskEnd(state, null));
  }

  private synchronized boolean update(String id, UnaryOperator<Row> edit) {
    return rows.computeIfPresent(id, (key, row) -> edit.apply(row)) != null;
  }
}
