package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.TestDatabases.execute;
import static taskbell.TestDatabases.query;

import java.nio.file.Path;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import taskbell.spi.RunTransaction;

/** What is particular to a Java worker: its drivers, its interrupts and its extension points. */
class WorkerIT {
  @TaskType("Refund")
  record Refund(long order) {}

  private static TestDatabases databases;
  private static TestServer server;

  /** The type and id of this test's task. */
  private final String id = Token.nonce();

  private final List<String> events = new CopyOnWriteArrayList<>();
  private Driver driver = Driver.MARIADB;
  private Worker worker;

  @BeforeAll
  static void startServer(@TempDir Path folder) throws Exception {
    databases = new TestDatabases(folder);
    for (Driver driver : List.of(Driver.MARIADB, Driver.SQLITE)) {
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

  @ParameterizedTest
  @EnumSource
  void eachDriverCommitsMarks(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.connect(driver)) {
            run.inTransaction(connection, "same", () -> addEffect(connection));
            run.inTransaction(connection, "same", () -> addEffect(connection));
            run.inTransaction(connection, () -> addEffect(connection));
            events.add("auto-commit " + connection.getAutoCommit());
          }
        });
    schedule(draft -> draft);
    assertEnded("succeeded", 3);
    assertThat(events).containsExactly("auto-commit true");
  }

  @ParameterizedTest
  @EnumSource
  void aSecondMarkInOneTransactionIsHarmless(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            RunTransaction transaction = run.control().begin(connection);
            addEffect(connection);
            run.complete(connection);
            transaction.complete();
            connection.commit();
            transaction.end(true);
          }
        });
    schedule(draft -> draft);
    assertEnded("succeeded", 1);
  }

  @Test
  void aMarkThatWasRolledBackDoesNotExcuseARefusedOne() throws SQLException {
    start(
        run -> {
          try (Connection connection = databases.begin(driver);
              Connection other = databases.connect(driver)) {
            run.complete(connection);
            connection.rollback();
            Tasks.on(other).delete(id);
            addEffect(connection);
            try {
              run.complete(connection);
            } finally {
              connection.commit();
            }
          }
        });
    schedule(draft -> draft);
    assertEnded("cancelled", 0);
  }

  @ParameterizedTest
  @EnumSource(names = {"CONNECTOR_J", "MARIADB"})
  void anInterruptedHandlerStillRollsBackAndEnds(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection real = databases.connect(driver)) {
            Connection strict = StrictConnection.of(real, method -> {});
            assertThatThrownBy(
                    () ->
                        run.inTransaction(
                            strict,
                            () -> {
                              addEffect(strict);
                              worker.requestStop();
                              Await.until(
                                  "it is interrupted", Thread.currentThread()::isInterrupted);
                              run.checkCancelled();
                            }))
                .isInstanceOf(Cancelled.class)
                .hasNoSuppressedExceptions();
            events.add("interrupted " + Thread.interrupted());
            events.add("auto-commit " + real.getAutoCommit());
            events.add("locks " + query(real, "SELECT RELEASE_ALL_LOCKS()"));
          }
        });
    schedule(draft -> draft);
    assertEnded("interrupted", 0);
    assertThat(events).containsExactly("interrupted true", "auto-commit true", "locks [0]");
  }

  @Test
  void aFailedRollbackCommitsNothing() throws SQLException {
    start(
        run -> {
          Consumer<String> refuseToEnd =
              method -> {
                if (method.equals("rollback") || method.equals("abort")) {
                  throw new UnsupportedOperationException(method);
                }
              };
          try (Connection real = databases.connect(driver)) {
            run.inTransaction(
                StrictConnection.of(real, refuseToEnd),
                () -> {
                  addEffect(real);
                  throw new GiveUp("no stock");
                });
          }
        });
    schedule(draft -> draft);
    assertEnded("gave_up", 0);
  }

  @Test
  void aCancellationDuringTheCommitDoesNotUndoTheSuccess() throws SQLException {
    start(
        run -> {
          Consumer<String> cancelAtCommit =
              method -> {
                if (method.equals("commit")) {
                  worker.requestStop();
                  Await.until("it is cancelled", run::isCancelled);
                }
              };
          try (Connection real = databases.connect(driver)) {
            Connection strict = StrictConnection.of(real, cancelAtCommit);
            run.inTransaction(strict, () -> addEffect(strict));
          }
          new CountDownLatch(1).await();
        });
    schedule(draft -> draft);
    assertEnded("succeeded", 1);
  }

  @Test
  void aRefusalLeavesTheRollbackToTheTransactionsOwner() throws SQLException {
    start(
        run -> {
          try (Connection connection = databases.begin(driver);
              Connection other = databases.connect(driver)) {
            RunTransaction transaction = run.control().begin(connection);
            addEffect(connection);
            Tasks.on(other).delete(id);
            assertThatThrownBy(transaction::complete).isInstanceOf(Cancelled.class);
            events.addAll(
                query(connection, "SELECT COUNT(*) FROM Effect WHERE task = '" + id + "'"));
            connection.rollback();
            transaction.end(false);
          }
        });
    schedule(draft -> draft);
    assertEnded("cancelled", 0);
    assertThat(events).containsExactly("1");
  }

  @Test
  void aTaskFromAHandlerStartsWithoutAPoll() throws SQLException {
    Handler handler =
        run -> {
          try (Connection connection = databases.connect(driver)) {
            run.inTransaction(
                connection, () -> Tasks.on(connection).schedule(new Refund(7)).save());
          }
        };
    start(
        server
            .worker(driver)
            .handle(id, handler)
            .handle(Refund.class, (run, refund) -> events.add(run.type() + " " + refund.order())));
    schedule(draft -> draft);
    Await.until("the refund has run", () -> events.contains("refund 7"));
  }

  @Test
  void interceptorsSurroundShardsAndSteps() throws SQLException {
    start(
        server
            .worker(driver)
            .handle(id, run -> run.setResult(new Refund(run.shard().index())))
            .beforeRound(id, run -> {})
            .afterRound(
                id,
                (run, results) ->
                    results.forEach(
                        shard -> events.add("" + shard.result(Refund.class).orElseThrow())))
            .intercept(
                (run, attempt) -> {
                  String step = Run.current().orElseThrow().step().orElse("shard");
                  events.add(step + " " + attempt.get().name());
                }));
    schedule(draft -> draft.shards(2));
    Await.until("the round has ended", () -> events.contains("after succeeded"));
    assertThat(events)
        .containsExactly(
            "before succeeded",
            "shard succeeded",
            "shard succeeded",
            "Refund[order=0]",
            "Refund[order=1]",
            "after succeeded");
  }

  @Test
  void closingWaitsForARunningHandler() throws SQLException {
    var mayFinish = new CompletableFuture<Void>();
    start(server.worker(driver).slots(3).handle(id, run -> mayFinish.get()));
    schedule(draft -> draft);
    Await.until("it runs", () -> worker.state().running() == 1);
    worker.requestStop();
    assertThat(worker.state()).isEqualTo(new WorkerState(true, false, 1, 3, null));
    mayFinish.complete(null);
    worker.close();
    assertThat(worker.state()).isEqualTo(new WorkerState(false, true, 0, 3, null));
    assertThat(history()).containsExactly("succeeded");
  }

  @Test
  void theStateSaysWhyThereIsNoSession() {
    worker = server.worker(driver).token("not the app's token").handle(id, run -> {}).build();
    assertThatThrownBy(worker.start()::join).hasCauseInstanceOf(GatewayException.class);
    assertThat(worker.state().connected()).isFalse();
    assertThat(worker.state().lastError()).contains("unauthenticated");
  }

  private void start(Handler handler) {
    start(server.worker(driver).shutdownGrace(Duration.ZERO).handle(id, handler));
  }

  private void start(Worker.Builder builder) {
    worker = builder.build();
    worker.start();
    Await.until("the worker is connected", () -> worker.state().connected());
  }

  private void schedule(UnaryOperator<Draft> options) throws SQLException {
    try (Connection connection = databases.begin(driver)) {
      TaskClient client = server.client(driver);
      options.apply(client.on(connection).schedule(id, null).id(id).maxAttempts(1)).save();
      client.on(connection).commit();
    }
  }

  private void addEffect(Connection connection) throws SQLException {
    execute(connection, "INSERT INTO Effect VALUES ('" + id + "')");
  }

  private List<String> history() throws SQLException {
    return select("SELECT outcome FROM TaskHistory WHERE taskId = '" + id + "'");
  }

  private void assertEnded(String outcome, int effects) throws SQLException {
    Await.until(
        "the attempt has ended", () -> !history().isEmpty() && worker.state().running() == 0);
    assertThat(history())
        .as("%s", select("SELECT output FROM TaskHistory WHERE taskId = '" + id + "'"))
        .containsExactly(outcome);
    assertThat(select("SELECT task FROM Effect WHERE task = '" + id + "'")).hasSize(effects);
  }

  private List<String> select(String sql) throws SQLException {
    try (Connection connection = databases.connect(driver)) {
      return query(connection, sql);
    }
  }
}
