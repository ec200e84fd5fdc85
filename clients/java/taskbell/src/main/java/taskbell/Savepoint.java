package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;

/** JDBC does not say when a transaction ends, but a savepoint ends with its transaction. */
record Savepoint(String name) {
  void set(Connection connection) throws SQLException {
    execute(connection, "SAVEPOINT ");
  }

  void rollBackTo(Connection connection) throws SQLException {
    execute(connection, "ROLLBACK TO SAVEPOINT ");
  }

  /** Releases it and every later one. False if the current transaction does not have it. */
  boolean release(Connection connection) throws SQLException {
    try {
      execute(connection, "RELEASE SAVEPOINT ");
      return true;
    } catch (SQLException error) {
      if (Engine.isMissingSavepoint(error)) {
        return false;
      }
      throw error;
    }
  }

  private void execute(Connection connection, String verb) throws SQLException {
    try (Statement sql = connection.createStatement()) {
      sql.execute(verb + name);
    }
  }
}
