package taskbell.test;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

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
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import taskbell.Tasks;

class TaskTableIT {
  @TestInstance(TestInstance.Lifecycle.PER_CLASS)
  abstract static class OnDatabase extends TasksContract {
    Connection connection;

    void migrate(String url) throws Exception {
      var command =
          new ProcessBuilder(
              variable("TASKBELL_TEST_SERVER"), "migrate", "--column-time-zone=+08:00");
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
      migrate("sqlite://" + file);
    }
  }

  @Nested
  class OnMysql extends OnDatabase {
    private final String name = "kit_" + UUID.randomUUID().toString().replace("-", "");

    @BeforeAll
    void create() throws Exception {
      URI server = URI.create(variable("TASKBELL_TEST_MYSQL_URL"));
      String[] login = (server.getUserInfo() + ":").split(":", -1);
      String address = server.getAuthority().replaceFirst(".*@", "");
      String url =
          "jdbc:mariadb://%s/%s?createDatabaseIfNotExist=true&allowPublicKeyRetrieval=true";
      connection = DriverManager.getConnection(url.formatted(address, name), login[0], login[1]);
      migrate(server.resolve("/" + name).toString());
    }

    @AfterAll
    void drop() throws SQLException {
      try (Statement statement = connection.createStatement()) {
        statement.execute("DROP DATABASE " + name);
      }
    }
  }

  private static String variable(String name) {
    return Objects.requireNonNull(System.getenv(name), name + " is not set: use scripts/test");
  }
}
