package taskbell.test;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.net.URI;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Objects;
import java.util.UUID;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import taskbell.Run;
import taskbell.Tasks;

class TaskTableIT {
  @TestInstance(TestInstance.Lifecycle.PER_CLASS)
  abstract static class OnDatabase extends TasksContract {
    Connection connection;

    void migrate(String url, String zone) throws Exception {
      var command =
          new ProcessBuilder(
              variable("TASKBELL_TEST_SERVER"), "migrate", "--column-time-zone=" + zone);
      command.environment().keySet().removeIf(key -> key.startsWith("TASKBELL_"));
      command.environment().put("TASKBELL_DATABASE_URL", url);
      Process process = command.redirectErrorStream(true).start();
      String output = new String(process.getInputStream().readAllBytes(), UTF_8);
      assertThat(process.waitFor()).as(output).isZero();
      connection.setAutoCommit(false);
      tasks = Tasks.on(connection);
      scheduled = ScheduledTasks.in(connection);
    }

    @AfterEach
    void rollBack() throws SQLException {
      connection.rollback();
    }

    @AfterAll
    void disconnect() throws SQLException {
      connection.close();
    }
  }

  @Nested
  class OnSqlite extends OnDatabase {
    @BeforeAll
    void create(@TempDir Path folder) throws Exception {
      Path file = folder.resolve("app.db");
      connection = DriverManager.getConnection("jdbc:sqlite:" + file);
      migrate("sqlite://" + file, "+08:00");
    }
  }

  @Nested
  class OnMysql extends OnDatabase {
    private final String name = "kit_" + UUID.randomUUID().toString().replace("-", "");

    @BeforeAll
    void create() throws Exception {
      URI server = URI.create(variable("TASKBELL_TEST_MYSQL_URL"));
      String[] login = login(server);
      String url =
          "jdbc:mariadb://%s/%s?createDatabaseIfNotExist=true&allowPublicKeyRetrieval=true";
      connection =
          DriverManager.getConnection(url.formatted(address(server), name), login[0], login[1]);
      migrate(server.resolve("/" + name).toString(), "+08:00");
    }

    @AfterAll
    void drop() throws SQLException {
      execute(connection, "DROP DATABASE " + name);
    }
  }

  @Nested
  class OnPostgres extends OnDatabase {
    private final String name = "kit_" + UUID.randomUUID().toString().replace("-", "");
    private final URI server = URI.create(variable("TASKBELL_TEST_POSTGRES_URL"));

    @BeforeAll
    void create() throws Exception {
      administer("CREATE DATABASE " + name);
      connection = connect(name);
      execute(connection, "SET TIME ZONE 'America/St_Johns'");
      migrate(server.resolve("/" + name).toString(), "+00:00");
    }

    @AfterAll
    void drop() throws SQLException {
      connection.close();
      administer("DROP DATABASE " + name + " WITH (FORCE)");
    }

    @Test
    void aHandlerThatSwallowsAnSqlErrorFailsAsOnAServer() {
      Run.Work<SQLException> work =
          () -> assertThatThrownBy(() -> execute(connection, "SELECT missing"));
      RunReport report =
          TestRun.of(new CloseOrder(7)).execute(run -> run.inTransaction(connection, work));
      assertThat(report.outcome()).isEqualTo("failed");
    }

    private void administer(String sql) throws SQLException {
      try (Connection admin = connect("postgres")) {
        execute(admin, sql);
      }
    }

    private Connection connect(String database) throws SQLException {
      String url = "jdbc:postgresql://%s/%s".formatted(address(server), database);
      return DriverManager.getConnection(url, login(server)[0], login(server)[1]);
    }
  }

  private static void execute(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }

  private static String[] login(URI server) {
    return (server.getUserInfo() + ":").split(":", -1);
  }

  private static String address(URI server) {
    return server.getAuthority().replaceFirst(".*@", "");
  }

  private static String variable(String name) {
    return Objects.requireNonNull(System.getenv(name), name + " is not set: use scripts/test");
  }
}
