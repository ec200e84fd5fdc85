package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.URI;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.StringJoiner;

/**
 * One migrated database on each engine. MySQL's and SQLite's have their times at +08:00, and
 * PostgreSQL's has its tables in the schema {@code jobs}.
 */
final class TestDatabases {
  private final URI mysql = URI.create(variable("TASKBELL_TEST_MYSQL_URL"));
  private final URI postgres = URI.create(variable("TASKBELL_TEST_POSTGRES_URL"));
  private final URI pgbouncer = URI.create(variable("TASKBELL_TEST_PGBOUNCER_URL"));
  private final String name = "java_" + Token.nonce();
  private final Path sqlite;

  TestDatabases(Path folder) throws IOException, InterruptedException, SQLException {
    sqlite = folder.resolve("app.db");
    executeOn(Driver.CONNECTOR_J, "", "CREATE DATABASE " + name);
    executeOn(Driver.POSTGRES, "postgres", "CREATE DATABASE " + name);
    executeOn(
        Driver.POSTGRES,
        name,
        "CREATE SCHEMA jobs; ALTER DATABASE " + name + " SET search_path = jobs");
    migrate(mysqlUrl(), "--column-time-zone", "+08:00");
    migrate(sqliteUrl(), "--column-time-zone", "+08:00");
    migrate(postgresUrl("jobs"));
  }

  static void migrate(String url, String... flags) throws IOException, InterruptedException {
    ProcessBuilder migrate = taskbell("migrate");
    migrate.command().addAll(List.of(flags));
    migrate.environment().put("TASKBELL_DATABASE_URL", url);
    Process process = migrate.start();
    String output = new String(process.getInputStream().readAllBytes(), UTF_8);
    assertThat(process.waitFor()).as(output).isZero();
  }

  /** The program, with none of the caller's settings. */
  static ProcessBuilder taskbell(String... arguments) {
    var builder = new ProcessBuilder(variable("TASKBELL_TEST_SERVER")).redirectErrorStream(true);
    builder.command().addAll(List.of(arguments));
    builder.environment().keySet().removeIf(key -> key.startsWith("TASKBELL_"));
    return builder;
  }

  static void execute(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }

  /** Returns each row with its columns joined by a bar. */
  static List<String> query(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement();
        ResultSet rows = statement.executeQuery(sql)) {
      var lines = new ArrayList<String>();
      while (rows.next()) {
        var line = new StringJoiner("|");
        for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
          line.add(rows.getString(column));
        }
        lines.add(line.toString());
      }
      return lines;
    }
  }

  String mysqlUrl() {
    return mysql.resolve("/" + name).toString();
  }

  String postgresUrl(String schema) {
    return postgres.resolve("/" + name + "?search_path=" + schema).toString();
  }

  String jdbcUrl(Driver driver) {
    return jdbcUrl(driver, name);
  }

  /** The user and the password. */
  String[] login(Driver driver) {
    return (serverOf(driver).getUserInfo() + ":").split(":", -1);
  }

  String sqliteUrl() {
    return "sqlite://" + sqlite;
  }

  /** The connection is in auto-commit mode. */
  Connection connect(Driver driver) throws SQLException {
    return driver == Driver.SQLITE
        ? DriverManager.getConnection("jdbc:sqlite:" + sqlite + "?" + driver.parameters)
        : connect(driver, name);
  }

  Connection begin(Driver driver) throws SQLException {
    Connection connection = connect(driver);
    connection.setAutoCommit(false);
    return connection;
  }

  void drop() throws SQLException {
    executeOn(Driver.CONNECTOR_J, "", "DROP DATABASE " + name);
    executeOn(Driver.POSTGRES, "postgres", "DROP DATABASE " + name + " WITH (FORCE)");
  }

  private void executeOn(Driver driver, String database, String sql) throws SQLException {
    try (Connection connection = connect(driver, database)) {
      execute(connection, sql);
    }
  }

  private Connection connect(Driver driver, String database) throws SQLException {
    String[] login = login(driver);
    Connection connection =
        DriverManager.getConnection(jdbcUrl(driver, database), login[0], login[1]);
    if (driver.isPostgres()) {
      // PgBouncer keeps these two for each client.
      execute(connection, "SET TIME ZONE 'Asia/Kathmandu'; SET DateStyle = 'ISO, DMY'");
    }
    return connection;
  }

  private URI serverOf(Driver driver) {
    if (driver == Driver.PGBOUNCER) {
      return pgbouncer;
    }
    return driver.isPostgres() ? postgres : mysql;
  }

  private String jdbcUrl(Driver driver, String database) {
    URI server = serverOf(driver);
    String address = server.getHost() + (server.getPort() < 0 ? "" : ":" + server.getPort());
    return "jdbc:%s://%s/%s?%s".formatted(driver.scheme, address, database, driver.parameters);
  }

  private static String variable(String name) {
    return Objects.requireNonNull(System.getenv(name), name + " is not set: use scripts/test");
  }
}
