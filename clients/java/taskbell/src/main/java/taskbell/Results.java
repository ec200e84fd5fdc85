package taskbell;

import static taskbell.spi.TaskEnd.State.FAILED;
import static taskbell.spi.TaskEnd.State.MISSING;
import static taskbell.spi.TaskEnd.State.SUCCEEDED;
import static taskbell.spi.TaskEnd.State.UNFINISHED;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import taskbell.spi.TaskEnd;
import taskbell.spi.TaskStore;

/** Waits for a task to end, and reads its result. */
final class Results {
  private static final long FIRST_POLL_NANOS = Duration.ofMillis(10).toNanos();
  private static final long MAX_POLL_NANOS = Duration.ofMillis(500).toNanos();
  private static final int DONE = 3;

  /** One statement, so that a requested round cannot open between two reads. */
  private static final String ENDED =
      "SELECT status, round, openRound IS NULL AND status IN (3, 4, 5) AND (status = 5 OR"
          + " NOT requested OR NOT EXISTS (SELECT 1 FROM TaskRequest WHERE taskId = ?))"
          + " FROM Task WHERE id = ?";

  private static final String NEWEST = " ORDER BY id DESC LIMIT 1";
  private static final String RESULT =
      "SELECT result FROM TaskHistory WHERE taskId = ? AND outcome = 'succeeded' AND round = ?"
          + NEWEST;
  private static final String ERROR =
      "SELECT error FROM TaskHistory WHERE taskId = ? AND error IS NOT NULL" + NEWEST;

  private Results() {}

  /** Returns the result's JSON, or null if the task has succeeded without one. */
  static String await(TaskStore store, String id, Duration timeout)
      throws InterruptedException, TimeoutException {
    long deadline = System.nanoTime() + timeout.toNanos();
    for (long pause = FIRST_POLL_NANOS; ; pause = Math.min(pause * 2, MAX_POLL_NANOS)) {
      TaskEnd end = store.readEnd(id);
      if (end.state() != UNFINISHED) {
        return switch (end.state()) {
          case MISSING -> throw new NoSuchElementException("there is no such task: " + id);
          case FAILED -> throw new TaskFailedException(id, end.text());
          default -> end.text();
        };
      }
      long left = deadline - System.nanoTime();
      if (left <= 0) {
        throw new TimeoutException(
            "the task %s has not ended after %s".formatted(id, Durations.format("", timeout)));
      }
      TimeUnit.NANOSECONDS.sleep(Math.min(pause, left));
    }
  }

  static TaskEnd read(Connection connection, String id) throws SQLException {
    int status;
    int round;
    try (PreparedStatement query = connection.prepareStatement(ENDED)) {
      Database.bind(query, List.of(id, id));
      try (ResultSet task = query.executeQuery()) {
        if (!task.next()) {
          return new TaskEnd(MISSING, null);
        }
        if (!task.getBoolean(3)) {
          return new TaskEnd(UNFINISHED, null);
        }
        status = task.getInt(1);
        round = task.getInt(2);
      }
    }
    return status == DONE
        ? new TaskEnd(SUCCEEDED, Database.selectOne(connection, RESULT, List.of(id, round - 1)))
        : new TaskEnd(FAILED, Database.selectOne(connection, ERROR, List.of(id)));
  }
}
