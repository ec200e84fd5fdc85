package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static taskbell.TestDatabases.execute;
import static taskbell.TestDatabases.query;

import java.nio.file.Path;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.io.TempDir;

/** A server for the class, and a worker and a task for each test. */
abstract class WorkerFixture {
  static TestDatabases databases;
  static TestServer server;

  /** The type and id of this test's task. */
  final String id = Token.nonce();

  final List<String> events = new CopyOnWriteArrayList<>();
  Driver driver = Driver.MARIADB;
  Worker worker;

  @BeforeAll
  static void startServer(@TempDir Path folder) throws Exception {
    databases = new TestDatabases(folder);
    for (Driver driver : Driver.ONE_EACH) {
      try (Connection connection = databases.connect(driver)) {
        execute(connection, "CREATE TABLE Effect (task varchar(64))");
      }
    }
    server = new TestServer(databases, folder);
  }

  @AfterAll
  static void stopServer() throws Exception {
    server.stop();
    databases.drop();
  }

  @AfterEach
  void stopWorker() {
    worker.close();
  }

  void start(Handler handler) {
    start(server.worker(driver).shutdownGrace(Duration.ZERO).handle(id, handler));
  }

  void start(Worker.Builder builder) {
    worker = builder.build();
    worker.start();
    Await.until("the worker is connected", () -> worker.state().connected());
  }

  void schedule(UnaryOperator<Draft> options) throws SQLException {
    try (Connection connection = databases.begin(driver)) {
      TaskClient client = server.client(driver);
      options.apply(client.on(connection).schedule(id, null).id(id).maxAttempts(1)).save();
      client.on(connection).commit();
    }
  }

  void addEffect(Connection connection) throws SQLException {
    execute(connection, "INSERT INTO Effect VALUES ('" + id + "')");
  }

  List<String> history() throws SQLException {
    return select("SELECT outcome FROM TaskHistory WHERE taskId = '" + id + "'");
  }

  void assertEnded(String outcome, int effects) throws SQLException {
    Await.until(
        "the attempt has ended", () -> !history().isEmpty() && worker.state().running() == 0);
    assertThat(history())
        .as("%s", select("SELECT output FROM TaskHistory WHERE taskId = '" + id + "'"))
        .containsExactly(outcome);
    assertThat(select("SELECT task FROM Effect WHERE task = '" + id + "'")).hasSize(effects);
  }

  List<String> select(String sql) throws SQLException {
    try (Connection connection = databases.connect(driver)) {
      return query(connection, sql);
    }
  }
}
