package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import taskbell.spi.ConnectionSource.Statements;

/**
 * A PostgreSQL transaction under REPEATABLE READ or SERIALIZABLE. A statement fails in it if it
 * meets a row that has changed since the transaction's snapshot, even with ON CONFLICT DO NOTHING.
 */
record Snapshot(Connection connection) {
  private static final Savepoint SAVEPOINT = new Savepoint("taskbell_write");
  private static final String LOCK = "SELECT id FROM Task WHERE id = ? FOR NO KEY UPDATE";
  private static final String PROBE = "INSERT INTO Task (id, type) VALUES (?, 'taskbell.probe')";

  /** Runs the statements in a savepoint, so that the transaction can go on if they fail. */
  <T> T inSavepoint(Statements<T> statements) throws SQLException {
    return inSavepoint(statements, true);
  }

  /**
   * Locks the task for an edit, or returns false if it does not exist now.
   *
   * @throws SQLException if it was created or changed after the snapshot
   */
  boolean lockTask(String id) throws SQLException {
    try {
      if (inSavepoint(same -> Database.selectOne(same, LOCK, List.of(id))) != null) {
        return true;
      }
    } catch (SQLException error) {
      if (!PostgresTransactions.isSerializationFailure(error)) {
        throw error;
      }
    }
    if (existsNow(id)) {
      throw new SQLException(
          "the task "
              + id
              + " was created or changed after this transaction's snapshot: retry the transaction,"
              + " or use READ COMMITTED",
          PostgresTransactions.SERIALIZATION_FAILURE);
    }
    return false;
  }

  /** Only the primary key's check sees past the snapshot. */
  private boolean existsNow(String id) throws SQLException {
    try {
      inSavepoint(same -> Database.update(same, PROBE, List.of(id)), false);
      return false;
    } catch (SQLException error) {
      if (Engine.POSTGRES.isTakenId(error)) {
        return true;
      }
      throw error;
    }
  }

  private <T> T inSavepoint(Statements<T> statements, boolean keepsWrites) throws SQLException {
    // A pool's SQL filter may refuse savepoints.
    Connection driver = connection.unwrap(Connection.class);
    SAVEPOINT.set(driver);
    T result;
    try {
      result = statements.run(connection);
    } catch (SQLException error) {
      try {
        SAVEPOINT.rollBackTo(driver);
        SAVEPOINT.release(driver);
      } catch (SQLException second) {
        // The first error must not be taken for a result now.
        second.addSuppressed(error);
        throw second;
      }
      throw error;
    }
    if (!keepsWrites) {
      SAVEPOINT.rollBackTo(driver);
    }
    SAVEPOINT.release(driver);
    return result;
  }
}
