package taskbell;

import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.SQLException;
import java.util.List;

/**
 * Asks PostgreSQL about a connection's transaction. Any statement that fails aborts the
 * transaction, and its COMMIT then rolls back with no error, so each question here has an answer
 * that is not an error.
 */
final class PostgresTransactions {
  static final String SERIALIZATION_FAILURE = "40001";

  private static final String ABORTED = "25P02";
  private static final String TAG = "'taskbell.transaction'";
  private static final String ISOLATION_IF_MIGRATED =
      "SELECT current_setting('transaction_isolation') WHERE to_regclass('TaskSetting') IS NOT NULL";
  private static final String HAS_ID =
      "SELECT 1 WHERE pg_current_xact_id_if_assigned() IS NOT NULL";
  private static final String HAS_WRITE_LOCK =
      " AND EXISTS (SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid()"
          + " AND locktype = 'relation' AND mode <> 'AccessShareLock')";

  private PostgresTransactions() {}

  /** Whether the connection is to PostgreSQL, with auto-commit off. It may be a test's mock. */
  static boolean isIn(Connection connection) {
    try {
      DatabaseMetaData product = connection.getMetaData();
      return product != null
          && "PostgreSQL".equals(product.getDatabaseProductName())
          && !connection.getAutoCommit();
    } catch (SQLException unusable) {
      return false;
    }
  }

  /** Does nothing on other engines. */
  static void requireNotAborted(Connection connection) throws SQLException {
    if (isIn(connection)) {
      select(connection, "SELECT 1");
    }
  }

  /**
   * Throws if the search path has no tables of Taskbell's. Returns whether all the transaction's
   * statements share one snapshot, as under REPEATABLE READ and SERIALIZABLE.
   */
  static boolean checkTablesAndIsolation(Connection connection) throws SQLException {
    String isolation = select(connection, ISOLATION_IF_MIGRATED);
    if (isolation == null) {
      throw Database.unmigrated("the connection's search path has no table TaskSetting");
    }
    return !isolation.startsWith("read ");
  }

  /** The tag ends with the transaction. Unlike a savepoint, it starts no subtransaction. */
  static void tag(Connection connection, String tag) throws SQLException {
    select(connection, "SELECT set_config(" + TAG + ", ?, true)", tag);
  }

  static boolean hasTag(Connection connection, String tag) throws SQLException {
    return tag.equals(select(connection, "SELECT current_setting(" + TAG + ", true)"));
  }

  /**
   * A transaction gets its id at its first write, and keeps it after a rollback to a savepoint.
   * That rollback does release the write's locks, but they cost more to read.
   */
  static boolean hasWrites(Connection connection, boolean mayHaveUndoneWrites) throws SQLException {
    return select(connection, HAS_ID + (mayHaveUndoneWrites ? HAS_WRITE_LOCK : "")) != null;
  }

  static boolean isSerializationFailure(SQLException error) {
    return SERIALIZATION_FAILURE.equals(error.getSQLState());
  }

  /** The same error with another message, so that a caller's retry still recognizes it. */
  static SQLException explain(String why, SQLException error) {
    // The driver's cause of an aborted transaction is the error that aborted it.
    Throwable first = error.getCause() != null ? error.getCause() : error;
    return new SQLException(why + " (" + first.getMessage() + ")", error.getSQLState(), error);
  }

  private static String select(Connection connection, String sql, String... parameters)
      throws SQLException {
    try {
      return Database.selectOne(connection.unwrap(Connection.class), sql, List.of(parameters));
    } catch (SQLException error) {
      if (ABORTED.equals(error.getSQLState())) {
        throw explain(
            "an earlier statement failed, so PostgreSQL has aborted the transaction: let its error"
                + " through, or roll back to a savepoint",
            error);
      }
      throw error;
    }
  }
}
