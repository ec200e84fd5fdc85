package taskbell;

import java.sql.Connection;
import java.util.Collection;
import java.util.List;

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
}
