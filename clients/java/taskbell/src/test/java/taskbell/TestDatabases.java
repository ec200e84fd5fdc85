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

/** One migrated database on MySQL and one on SQLite, both with their times at +08:00. */
final class TestDatabases {
  private final URI mysql = URI.create(variable("TASKBELL_TEST_MYSQL_URL"));
  private final String name = "java_" + Token.nonce();
  private final Path sqlite;

  TestDatabases(Path folder) throws IOException, InterruptedException, SQLException {
    sqlite = folder.resolve("app.db");
    try (Connection root = connectToMysql(Driver.CONNECTOR_J, "")) {
      execute(root, "CREATE DATABASE " + name);
    }
    for (String url : List.of(mysqlUrl(), sqliteUrl())) {
      ProcessBuilder migrate = taskbell("migrate", "--column-time-zone", "+08:00");
      migrate.environment().put("TASKBELL_DATABASE_URL", url);
      Process process = migrate.start();
      String output = new String(process.getInputStream().readAllBytes(), UTF_8);
      assertThat(process.waitFor()).as(output).isZero();
    }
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

  String jdbcUrl(Driver driver) {
    return jdbcUrl(driver, name);
  }

  /** The user and the password. */
  String[] login() {
    return (mysql.getUserInfo() + ":").split(":", -1);
  }

  String sqliteUrl() {
    return "sqlite://" + sqlite;
  }

  /** The connection is in auto-commit mode. */
  Connection connect(Driver driver) throws SQLException {
    return driver == Driver.SQLITE
        ? DriverManager.getConnection("jdbc:sqlite:" + sqlite + "?" + driver.parameters)
        : connectToMysql(driver, name);
  }

  Connection begin(Driver driver) throws SQLException {
    Connection connection = connect(driver);
    connection.setAutoCommit(false);
    return connection;
  }

  void drop() throws SQLException {
    try (Connection root = connectToMysql(Driver.CONNECTOR_J, "")) {
      execute(root, "DROP DATABASE " + name);
    }
  }

  private Connection connectToMysql(Driver driver, String database) throws SQLException {
    return DriverManager.getConnection(jdbcUrl(driver, database), login()[0], login()[1]);
  }

  private String jdbcUrl(Driver driver, String database) {
    String address = mysql.getHost() + (mysql.getPort() < 0 ? "" : ":" + mysql.getPort());
    return "jdbc:%s://%s/%s?%s".formatted(driver.scheme, address, database, driver.parameters);
  }

  private static String variable(String name) {
    return Objects.requireNonNull(System.getenv(name), name + " is not set: use scripts/test");
  }
}
