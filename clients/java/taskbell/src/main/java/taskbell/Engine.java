package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.Locale;
import java.util.Set;

/** What differs between the databases. */
enum Engine {
  MYSQL("DATE_FORMAT(UTC_TIMESTAMP(6), '%Y-%m-%dT%H:%i:%s.%fZ')", " LOCK IN SHARE MODE", null),
  POSTGRES(
      "to_char(timezone('UTC', clock_timestamp()), 'YYYY-MM-DD\"T\"HH24:MI:SS.US\"Z\"')", "", null),
  SQLITE("strftime('%Y-%m-%dT%H:%M:%fZ', 'now')", "", "UPDATE Task SET status = status WHERE 0");

  private static final int NO_DATABASE_SELECTED = 1046;
  private static final int UNKNOWN_COLUMN = 1054;
  private static final int DUPLICATE_ENTRY = 1062;
  private static final int NO_SUCH_TABLE = 1146;
  private static final int NO_SUCH_SAVEPOINT = 1305;

  // PostgreSQL has no error codes, only SQLSTATEs.
  private static final String UNIQUE_VIOLATION = "23505";
  private static final Set<String> NO_SUCH_SCHEMA_TABLE_OR_COLUMN =
      Set.of("3F000", "42P01", "42703");

  /** An expression for the time in ISO 8601. */
  final String now;

  /**
   * Makes a SELECT see the latest commits instead of the transaction's snapshot, if anything can.
   */
  final String latest;

  /**
   * A statement to run before a transaction's first read, or null. SQLite waits for the write lock
   * only in a transaction that has not read yet, and otherwise fails at once.
   */
  final String takeWriteLock;

  Engine(String now, String latest, String takeWriteLock) {
    this.now = now;
    this.latest = latest;
    this.takeWriteLock = takeWriteLock;
  }

  static Engine of(Connection connection) throws SQLException {
    return switch (nameOf(connection)) {
      case "mysql" -> MYSQL;
      case "postgres" -> POSTGRES;
      case "sqlite" -> SQLITE;
      default ->
          throw new IllegalStateException(
              "Taskbell needs MySQL, MariaDB, PostgreSQL or SQLite, but the connection is to "
                  + connection.getMetaData().getDatabaseProductName());
    };
  }

  /** The engine's name in the gateway protocol, where MariaDB counts as {@code mysql}. */
  static String nameOf(Connection connection) throws SQLException {
    String product = connection.getMetaData().getDatabaseProductName().toLowerCase(Locale.ROOT);
    return switch (product) {
      case "mariadb" -> "mysql";
      case "postgresql" -> "postgres";
      default -> product;
    };
  }

  /** Whether the error says that a table or one of its columns does not exist. */
  static boolean isMissingTable(SQLException error) {
    int code = error.getErrorCode();
    String message = String.valueOf(error.getMessage());
    return code == NO_SUCH_TABLE
        || code == UNKNOWN_COLUMN
        || code == NO_DATABASE_SELECTED
        || NO_SUCH_SCHEMA_TABLE_OR_COLUMN.contains(String.valueOf(error.getSQLState()))
        || message.contains("no such table")
        || message.contains("no such column");
  }

  static boolean isMissingSavepoint(SQLException error) {
    return error.getErrorCode() == NO_SUCH_SAVEPOINT
        || String.valueOf(error.getMessage()).contains("no such savepoint");
  }

  /** The placeholder for a value from {@link #time}. */
  String timeParameter() {
    return this == POSTGRES ? "CAST(? AS timestamptz)" : "?";
  }

  /** PostgreSQL would read a time without an offset in the session's zone. */
  String time(Instant time, ZoneOffset columnZone) {
    return this == POSTGRES
        ? Times.toColumn(time, ZoneOffset.UTC) + "+00"
        : Times.toColumn(time, columnZone);
  }

  /** Goes between an INSERT's rows and the assignments for a row that exists. */
  String onTakenId() {
    return this == MYSQL ? " ON DUPLICATE KEY UPDATE " : " ON CONFLICT (id) DO UPDATE SET ";
  }

  /** In those assignments, the value that the INSERT has for the column. */
  String inserted(String column) {
    return this == MYSQL ? "VALUES(" + column + ")" : "excluded." + column;
  }

  String least(String one, String other) {
    return (this == SQLITE ? "min(" : "LEAST(") + one + ", " + other + ")";
  }

  /** MySQL and SQLite undo only the statement after this error. PostgreSQL needs a savepoint. */
  boolean isTakenId(SQLException error) {
    return switch (this) {
      case MYSQL -> error.getErrorCode() == DUPLICATE_ENTRY;
      case POSTGRES -> UNIQUE_VIOLATION.equals(error.getSQLState());
      case SQLITE ->
          String.valueOf(error.getMessage()).contains("UNIQUE constraint failed: Task.id");
    };
  }
}
