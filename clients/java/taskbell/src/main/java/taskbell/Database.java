package taskbell;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.DateTimeException;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;
import taskbell.spi.ConnectionSource.Statements;

/**
 * A connection whose schema has been checked, with the database's time at that moment. {@code
 * snapshot} is null unless the transaction is of that kind.
 */
record Database(
    Connection connection, Engine engine, Instant now, ZoneOffset columnZone, Snapshot snapshot) {
  /** This library's release. A schema that needs a later one is refused. */
  static final String RELEASE = "0.2.0";

  /** The first schema that has every column that this library writes. */
  private static final int MIN_SCHEMA_VERSION = 16;

  /** Each failed try means that another writer of the same task has committed. */
  private static final int MAX_TRIES = 1000;

  /** Reads the settings each time, since a pool or a proxy may lead to any database. */
  static Database open(Connection connection) throws SQLException {
    Engine engine = Engine.of(connection);
    boolean hasSnapshot =
        PostgresTransactions.isIn(connection)
            && PostgresTransactions.checkTablesAndIsolation(connection);
    var settings = new HashMap<String, String>();
    String now = null;
    try (Statement statement = connection.createStatement()) {
      if (engine.takeWriteLock != null && !connection.getAutoCommit()) {
        statement.executeUpdate(engine.takeWriteLock);
      }
      String query = "SELECT name, value, " + engine.now + " FROM TaskSetting";
      try (ResultSet rows = statement.executeQuery(query)) {
        while (rows.next()) {
          settings.put(rows.getString(1), rows.getString(2));
          now = rows.getString(3);
        }
      }
    } catch (SQLException error) {
      throw unlessUnmigrated(error);
    }
    ZoneOffset zone = check(settings);
    Snapshot snapshot = hasSnapshot ? new Snapshot(connection) : null;
    return new Database(connection, engine, Instant.parse(now), zone, snapshot);
  }

  /** Returns the error, or throws a clearer one if it says that a table is missing. */
  static SQLException unlessUnmigrated(SQLException error) {
    if (Engine.isMissingTable(error)) {
      throw unmigrated(error.getMessage());
    }
    return error;
  }

  /** A time as the columns hold it. Null stays null. */
  String column(Instant time) {
    return time == null ? null : engine.time(time, columnZone);
  }

  int update(String sql, List<?> parameters) throws SQLException {
    return run(same -> update(same, sql, parameters));
  }

  static int update(Connection connection, String sql, List<?> parameters) throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      bind(statement, parameters);
      return statement.executeUpdate();
    }
  }

  /** Runs a query that selects one column. */
  Set<String> select(String sql, List<?> parameters) throws SQLException {
    return run(same -> select(same, sql, parameters));
  }

  static Set<String> select(Connection connection, String sql, List<?> parameters)
      throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      bind(statement, parameters);
      try (ResultSet rows = statement.executeQuery()) {
        var values = new HashSet<String>();
        while (rows.next()) {
          values.add(rows.getString(1));
        }
        return values;
      }
    }
  }

  /** Null if there is no row, or the value is NULL. */
  static String selectOne(Connection connection, String sql, List<?> parameters)
      throws SQLException {
    return select(connection, sql, parameters).stream()
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }

  static void bind(PreparedStatement statement, List<?> parameters) throws SQLException {
    int index = 0;
    for (Object parameter : parameters) {
      if (parameter instanceof Integer number) {
        statement.setInt(++index, number);
      } else {
        statement.setString(++index, (String) parameter);
      }
    }
  }

  /** Runs one statement, so that on PostgreSQL a concurrent writer does not abort a transaction. */
  private <T> T run(Statements<T> statement) throws SQLException {
    if (snapshot != null) {
      return snapshot.inSavepoint(statement);
    }
    for (int tries = 1; ; tries++) {
      try {
        return statement.run(connection);
      } catch (SQLException error) {
        // In auto-commit mode, the next try has a new snapshot.
        boolean mayRetry =
            engine == Engine.POSTGRES
                && PostgresTransactions.isSerializationFailure(error)
                && connection.getAutoCommit();
        if (!mayRetry || tries == MAX_TRIES) {
          throw error;
        }
      }
    }
  }

  private static ZoneOffset check(Map<String, String> settings) {
    String version = settings.get("schema_version");
    String zone = settings.get("column_time_zone");
    String oldest = settings.getOrDefault("oldest_release", RELEASE);
    if (version == null || zone == null) {
      throw unmigrated("TaskSetting is incomplete");
    }
    try {
      if (Arrays.compare(numbers(oldest), numbers(RELEASE)) > 0) {
        throw new IllegalStateException(
            "the database needs Taskbell %s or later, and this library is %s; upgrade it"
                .formatted(oldest, RELEASE));
      }
      if (Integer.parseInt(version) < MIN_SCHEMA_VERSION) {
        throw unmigrated("its schema is at version " + version);
      }
      return ZoneOffset.of(zone);
    } catch (NumberFormatException | DateTimeException error) {
      throw new IllegalStateException("TaskSetting has a bad value: " + error.getMessage(), error);
    }
  }

  private static int[] numbers(String release) {
    return Stream.of(release.split("\\D")).limit(3).mapToInt(Integer::parseInt).toArray();
  }

  static IllegalStateException unmigrated(String cause) {
    return new IllegalStateException(
        "the database is not ready for Taskbell (%s); run `taskbell migrate` on it"
            .formatted(cause));
  }
}
