package taskbell.test;

import java.time.Clock;
import java.time.Duration;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import taskbell.Draft;
import taskbell.Saved;
import taskbell.Schedule;
import taskbell.TaskClient;
import taskbell.Tasks;

/**
 * {@link Tasks} with no database. It validates and treats taken ids as the real one does. It has no
 * transactions, and never runs a task. Any thread may use it.
 */
public final class InMemoryTasks extends ScheduledTasks implements Tasks {
  private final Clock clock;
  private final MemoryStore store;
  private final Tasks tasks;

  public InMemoryTasks() {
    this(defaultClient());
  }

  /** Uses your client's codec and types. */
  public InMemoryTasks(TaskClient client) {
    this(client, Clock.systemUTC());
  }

  /** Also takes the place of the database's clock. */
  public InMemoryTasks(TaskClient client, Clock clock) {
    super(client);
    this.clock = clock;
    store = new MemoryStore(clock);
    tasks = client.on(store);
  }

  /** Every task, oldest first. */
  @Override
  public List<ScheduledTask> all() {
    return store.all();
  }

  /** Forgets every task, for use between tests. */
  public void clear() {
    store.clear();
  }

  @Override
  public Draft schedule(Object data) {
    return tasks.schedule(data);
  }

  @Override
  public Draft schedule(String type, Object data) {
    return tasks.schedule(type, data);
  }

  @Override
  public List<Saved> saveAll(Collection<Draft> drafts) {
    return tasks.saveAll(drafts);
  }

  @Override
  public boolean reschedule(String id, Schedule schedule) {
    return tasks.reschedule(id, schedule);
  }

  @Override
  public boolean pause(String id) {
    return tasks.pause(id);
  }

  @Override
  public boolean resume(String id) {
    return tasks.resume(id);
  }

  @Override
  public boolean delete(String id) {
    return tasks.delete(id);
  }

  @Override
  Instant now() {
    return clock.instant();
  }

  @Override
  Duration precision() {
    return Duration.ZERO;
  }
}
