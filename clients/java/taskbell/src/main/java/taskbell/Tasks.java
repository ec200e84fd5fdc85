package taskbell;

import java.lang.reflect.Type;
import java.sql.Connection;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.TimeoutException;

/**
 * Schedules and edits tasks in the caller's transaction. It needs no server.
 *
 * <p>A bad argument throws {@link IllegalArgumentException}, and a database without Taskbell's
 * tables {@link IllegalStateException}. Both come before any write, and leave the transaction
 * usable. A statement that fails throws {@link DatabaseException}.
 */
public interface Tasks {
  /**
   * Works on this connection, with a {@link TaskClient} that the environment configures. In a
   * handler, it has the worker's settings instead.
   */
  static JdbcTasks on(Connection connection) {
    return TaskClient.current().on(connection);
  }

  /** Starts a task whose type is named by the {@link TaskType} on the data's class. */
  Draft schedule(Object data);

  /** Starts a task of this type. The data may be null. */
  Draft schedule(String type, Object data);

  /** Validates all the drafts, and inserts them in order with few statements. */
  List<Saved> saveAll(Collection<Draft> drafts);

  /** Gives a task a new schedule, and restarts it if it has finished. False if there is none. */
  boolean reschedule(String id, Schedule schedule);

  /** Stops a task from starting. False if there is no such task, or it has finished. */
  boolean pause(String id);

  /** Lets a paused task start again. False if there is no such task, or it has finished. */
  boolean resume(String id);

  /** Deletes a task, and cancels its handler if it is running. False if there is no such task. */
  boolean delete(String id);

  /**
   * Sends up to 64 KiB of JSON to the task's {@link Run#waitForSignal}. A signal that comes before
   * the wait is kept for it. One for an id that no task has is ignored.
   */
  void signal(String id, String name, Object data);

  /** Sends a signal whose data is the empty object. */
  default void signal(String id, String name) {
    signal(id, name, null);
  }

  /**
   * Polls until the task has ended, and returns its {@linkplain Run#setResult result} if it has
   * one.
   *
   * @throws TaskFailedException if the task has failed
   * @throws java.util.NoSuchElementException if there is no such task
   * @throws IllegalStateException in a transaction, which would not see the task end
   */
  default <T> Optional<T> waitForResult(String id, Class<T> type, Duration timeout)
      throws InterruptedException, TimeoutException {
    return waitForResult(id, (Type) type, timeout);
  }

  /** Waits for a result of a generic type. */
  <T> Optional<T> waitForResult(String id, Type type, Duration timeout)
      throws InterruptedException, TimeoutException;
}
