package taskbell;

import java.sql.SQLException;

/** {@link Tasks} on one connection, which it never closes. */
public interface JdbcTasks extends Tasks {
  /**
   * Commits the connection, and wakes the servers if a task is due soon. After a commit of your
   * own, they find the task at their next poll instead.
   */
  void commit() throws SQLException;
}
