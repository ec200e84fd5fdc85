package taskbell;

import java.sql.SQLException;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import taskbell.spi.ConnectionSource;
import taskbell.spi.NewTask;
import taskbell.spi.TaskEnd;
import taskbell.spi.TaskStore;

/** Writes the documented columns of {@code Task} on the caller's connection. */
record JdbcStore(ConnectionSource source, WakeUps wakeUps) implements TaskStore {
  // A status is 0 waiting, 1 open, 2 paused, 3 done, 4 failed or 5 invalid.
  private static final String UNFINISHED = " AND COALESCE(status, 0) IN (0, 1, 2)";
  private static final String RESCHEDULE =
      "UPDATE Task SET cronString = ?, timeZoneId = ?, firstTriggerTime = NULL, "
          + "nextTriggerTime = %s, status = CASE WHEN status IN (3, 4, 5) THEN 0 ELSE status END "
          + "WHERE id = ?";
  private static final String PAUSE = "UPDATE Task SET status = 2 WHERE id = ?" + UNFINISHED;
  private static final String RESUME = "UPDATE Task SET status = 0 WHERE id = ? AND status = 2";
  private static final String SIGNAL =
      "INSERT INTO TaskSignal (taskId, name, data) VALUES (?, ?, ?)";

  private record Written<T>(T result, boolean needsWakeUp) {}

  private interface Write<T> {
    Written<T> to(Database database) throws SQLException;
  }

  @Override
  public Set<String> insert(List<NewTask> tasks) {
    return write(
        database -> {
          var insertion = new Insertion(database);
          Set<String> created = insertion.insert(tasks);
          return new Written<>(created, insertion.isDueSoon());
        });
  }

  @Override
  public boolean reschedule(String id, Schedule schedule) {
    return edit(
        id,
        database -> {
          Instant due = schedule.dueAt(database.now()).orElse(null);
          String cron = schedule.cronString().orElse(null);
          List<String> values = Arrays.asList(cron, schedule.zone(), database.column(due), id);
          String sql = RESCHEDULE.formatted(database.engine().timeParameter());
          boolean found = update(database, sql, values, "");
          return new Written<>(found, found && WakeUps.isNeeded(due, database.now()));
        });
  }

  @Override
  public boolean pause(String id) {
    return edit(
        id, database -> new Written<>(update(database, PAUSE, List.of(id), UNFINISHED), false));
  }

  @Override
  public boolean resume(String id) {
    return edit(
        id,
        database -> {
          boolean found = update(database, RESUME, List.of(id), UNFINISHED);
          return new Written<>(found, found);
        });
  }

  @Override
  public boolean delete(String id) {
    String sql = "DELETE FROM Task WHERE id = ?";
    return edit(id, database -> new Written<>(database.update(sql, List.of(id)) > 0, false));
  }

  @Override
  public void signal(String id, String name, String data) {
    execute(
        connection -> {
          if (PostgresTransactions.isIn(connection)) {
            PostgresTransactions.checkTablesAndIsolation(connection);
          }
          return Database.update(connection, SIGNAL, Arrays.asList(id, name, data));
        });
    source.afterCommit(wakeUps::request);
  }

  @Override
  public TaskEnd readEnd(String id) {
    if (source.hasTransaction()) {
      throw new IllegalStateException(
          "waitForResult would not see the task end in a transaction: commit first, and call it"
              + " outside one or with auto-commit on");
    }
    return execute(connection -> Results.read(connection, id));
  }

  /**
   * Returns whether the task exists and meets the condition. The row count cannot say so, because
   * some drivers leave out a row that has the new values already. The id is the last value.
   */
  private static boolean update(
      Database database, String sql, List<String> values, String condition) throws SQLException {
    if (database.update(sql, values) > 0) {
      return true;
    }
    String query = "SELECT id FROM Task WHERE id = ?" + condition + database.engine().latest;
    if (database.select(query, List.of(values.get(values.size() - 1))).isEmpty()) {
      return false;
    }
    // Another transaction may have committed the row between the two statements.
    database.update(sql, values);
    return true;
  }

  private boolean edit(String id, Write<Boolean> edit) {
    return write(
        database ->
            database.snapshot() == null || database.snapshot().lockTask(id)
                ? edit.to(database)
                : new Written<>(false, false));
  }

  private <T> T write(Write<T> write) {
    Written<T> written = execute(connection -> write.to(Database.open(connection)));
    if (written.needsWakeUp()) {
      source.afterCommit(wakeUps::request);
    }
    return written.result();
  }

  private <T> T execute(ConnectionSource.Statements<T> statements) {
    try {
      return source.withConnection(
          connection -> {
            try {
              return statements.run(connection);
            } catch (SQLException error) {
              throw Database.unlessUnmigrated(error);
            }
          });
    } catch (SQLException error) {
      throw new DatabaseException(error);
    }
  }
}
