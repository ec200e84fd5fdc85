package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.TestDatabases.execute;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.Optional;
import java.util.concurrent.TimeoutException;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Steps, signals and results on plain JDBC. */
class StepsIT extends WorkerFixture {
  private static final Duration LONG = Duration.ofSeconds(40);

  @ParameterizedTest
  @EnumSource
  void eachDriverCommitsAFlowsWritesOnce(Driver given) throws Exception {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            addEffect(connection);
            run.on(connection).step("write", key -> addEffect(connection));
            String answer = run.waitForSignal("answer", String.class, LONG).orElseThrow();
            addEffect(connection);
            run.setResult(run.on(connection).stepOnce("call", String.class, key -> answer + "!"));
          }
        });
    schedule(draft -> draft);
    assertEnded("suspended", 2);
    try (Connection connection = databases.begin(driver)) {
      JdbcTasks tasks = server.client(driver).on(connection);
      tasks.signal(id, "answer", "rolled back");
      connection.rollback();
      tasks.signal(id, "answer", "好");
      tasks.commit();
    }
    assertThat(result(LONG)).contains("好!");
    assertThat(effects()).isEqualTo(3);
  }

  @OnEachServer
  void workThatFailsStoresNothingAndTheHandlerGoesOn(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.connect(driver)) {
            Steps.Action<SQLException> failing =
                key -> {
                  addEffect(connection);
                  execute(connection, "SELECT missing");
                };
            assertThatThrownBy(() -> run.on(connection).step("fails", failing))
                .isInstanceOf(SQLException.class);
            run.on(connection).step("next", key -> addEffect(connection));
            events.add("auto-commit " + connection.getAutoCommit());
          }
        });
    schedule(draft -> draft);
    assertEnded("succeeded", 1);
    assertThat(steps()).containsExactly("next");
    assertThat(events).containsExactly("auto-commit true");
  }

  @ParameterizedTest
  @EnumSource
  void workThatFailsKeepsTheWritesBeforeIt(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            fail(run, "first", connection, () -> addEffect(connection));
            run.step("through the server", key -> {});
            addEffect(connection);
            fail(run, "second", connection, () -> addEffect(connection));
            run.inTransaction(connection, () -> addEffect(connection));
          }
        });
    schedule(draft -> draft);
    assertEnded("succeeded", 2);
  }

  @ParameterizedTest
  @EnumSource(names = {"CONNECTOR_J", "MARIADB", "POSTGRES", "SQLITE"})
  void anAttemptThatHasLostItsEarlierWritesCannotSucceed(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            fail(run, "harmless", connection, connection::rollback);
            addEffect(connection);
            fail(run, "fails", connection, connection::rollback);
            assertThatIllegalStateException().isThrownBy(() -> run.step("next", events::add));
            assertThatIllegalStateException()
                .isThrownBy(() -> run.inTransaction(connection, () -> addEffect(connection)));
          }
        });
    schedule(draft -> draft);
    assertEnded("failed", 0);
    assertThat(select("SELECT error FROM TaskHistory WHERE taskId = '" + id + "'").get(0))
        .contains("step `fails`: its failure rolled back the writes before it");
  }

  @ParameterizedTest
  @CsvSource({"IMMEDIATE,true", "IMMEDIATE,false", "EXCLUSIVE,false"})
  void stepsDoNotBlockTheServerInAnyModeOfSqlite(String mode, boolean isAutoCommit)
      throws Exception {
    driver = Driver.SQLITE;
    String url = databases.sqliteUrl().replace("sqlite://", "jdbc:sqlite:");
    start(
        run -> {
          try (Connection connection =
              DriverManager.getConnection(url + "?busy_timeout=30000&transaction_mode=" + mode)) {
            connection.setAutoCommit(isAutoCommit);
            run.on(connection).stepOnce("once", key -> addEffect(connection));
            fail(run, "fails", connection, () -> addEffect(connection));
            run.step("through the server", key -> {});
            run.checkpoint(1);
            run.delay("pause", Duration.ofMillis(1));
            run.on(connection).step("last", key -> addEffect(connection));
            run.setResult("auto-commit " + connection.getAutoCommit());
          }
        });
    schedule(draft -> draft);
    assertThat(result(LONG)).contains("auto-commit " + isAutoCommit);
    assertThat(history()).doesNotContain("lost");
    assertThat(effects()).isEqualTo(2);
  }

  @ParameterizedTest
  @CsvSource({"MARIADB,false", "MARIADB,true", "POSTGRES,false", "POSTGRES,true"})
  void aRunThatWasTakenOverCommitsNeitherWritesNorValue(Driver given, boolean isOnce)
      throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.connect(driver);
              Connection other = databases.connect(driver)) {
            Steps.Action<SQLException> work =
                key -> {
                  addEffect(connection);
                  execute(
                      other,
                      "UPDATE TaskRun SET token = token + 1000000 WHERE taskId = '%s'"
                          .formatted(id));
                };
            if (isOnce) {
              run.on(connection).stepOnce("write", work);
            } else {
              run.on(connection).step("write", work);
            }
          } catch (Cancelled cancelled) {
            events.add(cancelled.reason());
          }
        });
    schedule(draft -> draft);
    Await.until("the step is refused", () -> events.contains("lost"));
    assertThat(effects()).isZero();
    assertThat(steps()).isEmpty();
  }

  @OnEachServer
  void aCallThatCannotBeRepeatedIsStoredDuringAShutdown(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.connect(driver)) {
            run.on(connection)
                .stepOnce(
                    "call",
                    key -> {
                      addEffect(connection);
                      events.add("called");
                      Await.until("the worker cancels the handler", run::isCancelled);
                    });
            run.step("next", events::add);
          }
        });
    schedule(draft -> draft);
    Await.until("the call has begun", () -> !events.isEmpty());
    worker.close();
    assertEnded("interrupted", 1);
    assertThat(steps()).containsExactly("call");
    assertThat(events).containsExactly("called");
  }

  @OnEachServer
  void waitingForAResultSaysWhyThereIsNone(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          run.waitForSignal("go", Object.class, LONG);
          throw new GiveUp("the bank is closed");
        });
    assertThatThrownBy(() -> result(LONG)).isInstanceOf(NoSuchElementException.class);
    schedule(draft -> draft);
    assertThatThrownBy(() -> result(Duration.ofMillis(30))).isInstanceOf(TimeoutException.class);
    try (Connection connection = databases.begin(driver)) {
      JdbcTasks tasks = server.client(driver).on(connection);
      tasks.signal(id, "go");
      assertThatIllegalStateException()
          .isThrownBy(() -> tasks.waitForResult(id, String.class, LONG))
          .withMessageContaining("commit first");
      tasks.commit();
    }
    assertThatThrownBy(() -> result(LONG))
        .isInstanceOf(TaskFailedException.class)
        .hasMessageContaining("the bank is closed");
  }

  private static void fail(Run run, String step, Connection on, Run.Work<SQLException> work) {
    Steps.Action<SQLException> failing =
        key -> {
          work.run();
          throw new SQLException("planned");
        };
    assertThatThrownBy(() -> run.on(on).step(step, failing)).hasMessage("planned");
  }

  private Optional<String> result(Duration timeout) throws Exception {
    try (Connection connection = databases.connect(driver)) {
      return Tasks.on(connection).waitForResult(id, String.class, timeout);
    }
  }

  private int effects() throws SQLException {
    return select("SELECT task FROM Effect WHERE task = '" + id + "'").size();
  }

  private List<String> steps() throws SQLException {
    return select("SELECT name FROM TaskStep WHERE state = 'done' AND taskId = '" + id + "'");
  }
}
