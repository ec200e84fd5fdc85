package taskbell.test;

import java.lang.reflect.Type;
import java.time.Clock;
import java.time.Duration;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.TimeoutException;
import taskbell.Draft;
import taskbell.Saved;
import taskbell.Schedule;
import taskbell.TaskClient;
import taskbell.Tasks;
import taskbell.spi.TaskEnd;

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

  /** Every signal, oldest first. */
  @Override
  public List<SentSignal> signals() {
    return store.signals();
  }

  /** Makes {@code waitForResult} return this, whether the task has been scheduled yet or not. */
  public void succeed(String id, Object result) {
    String json = JsonValues.encode(client.codec(), result).toString();
    store.end(id, new TaskEnd(TaskEnd.State.SUCCEEDED, json));
  }

  /** Makes {@code waitForResult} throw for this task. */
  public void fail(String id, String error) {
    store.end(id, new TaskEnd(TaskEnd.State.FAILED, error));
  }

  /** Forgets every task, signal and result, for use between tests. */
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
  public void signal(String id, String name, Object data) {
    tasks.signal(id, name, data);
  }

  @Override
  public <T> Optional<T> waitForResult(String id, Type type, Duration timeout)
      throws InterruptedException, TimeoutException {
    return tasks.waitForResult(id, type, timeout);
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
