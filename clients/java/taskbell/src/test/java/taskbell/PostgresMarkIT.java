package taskbell;

import static java.sql.Connection.TRANSACTION_REPEATABLE_READ;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.TestDatabases.execute;
import static taskbell.TestDatabases.query;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The run's transaction on PostgreSQL, which rolls an aborted one back at COMMIT with no error. */
class PostgresMarkIT extends WorkerFixture {
  static final String LOCKS =
      "SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";

  @BeforeEach
  void usePostgres() {
    driver = Driver.POSTGRES;
  }

  @ParameterizedTest
  @ValueSource(strings = {"complete", "checkpoint", "step", "before a step", "before join"})
  void aSwallowedErrorFailsTheAttemptAndIsNamed(String where) throws SQLException {
    startOnConnection(
        (run, connection) -> {
          Run.Work<SQLException> work = () -> writeAndSwallowAnError(connection);
          switch (where) {
            case "complete" -> run.inTransaction(connection, work);
            case "checkpoint" -> run.inTransaction(connection, 1, work);
            case "step" -> run.on(connection).step("write", key -> work.run());
            case "before a step" -> {
              work.run();
              assertThatThrownBy(() -> run.on(connection).step("write", events::add));
            }
            default -> {
              work.run();
              run.join(connection).complete();
            }
          }
        });
    assertEnded("failed", 0);
    assertThat(column("output")).contains("has aborted the transaction", "missing");
    assertThat(events).isEmpty();
  }

  @Test
  void anErrorBetweenTheMarkAndTheCommitFailsTheAttempt() throws SQLException {
    startOnConnection(
        (run, connection) -> {
          run.join(connection).complete();
          writeAndSwallowAnError(connection);
          connection.commit();
        });
    assertEnded("failed", 0);
  }

  @Test
  void autosaveLetsAHandlerGoOnAfterAnError() throws SQLException {
    driver = Driver.POSTGRES_AUTOSAVE;
    startOnConnection(
        (run, connection) ->
            run.inTransaction(connection, () -> writeAndSwallowAnError(connection)));
    assertEnded("succeeded", 1);
  }

  @ParameterizedTest
  @EnumSource(names = {"POSTGRES", "POSTGRES_AUTOSAVE", "PGBOUNCER"})
  void aStepWhoseStatementFailsLeavesTheTransactionUsable(Driver given) throws SQLException {
    driver = given;
    startOnConnection(
        (run, connection) -> {
          Steps.Action<SQLException> failing =
              key -> {
                addEffect(connection);
                execute(connection, "SELECT missing");
              };
          addEffect(connection);
          assertThatThrownBy(() -> run.on(connection).step("fails", failing));
          addEffect(connection);
          run.on(connection).step("next", key -> addEffect(connection));
        });
    assertEnded("succeeded", 3);
  }

  @ParameterizedTest
  @CsvSource({
    "'',succeeded,1",
    "UPDATE TaskRun SET wakeAt = wakeAt WHERE taskId,failed,0",
    "DELETE FROM Task WHERE id,cancelled,0"
  })
  void repeatableReadWorksUntilTheRunsRowChanges(String change, String outcome, int effects)
      throws SQLException {
    startOnConnection(
        (run, connection) -> {
          connection.setTransactionIsolation(TRANSACTION_REPEATABLE_READ);
          try (Connection other = databases.connect(driver)) {
            // The lock keeps a renewal from coming after the snapshot.
            if (change.isEmpty()) {
              execute(connection, "LOCK TABLE TaskRun IN EXCLUSIVE MODE");
            }
            run.inTransaction(
                connection,
                () -> {
                  addEffect(connection);
                  execute(other, change.isEmpty() ? "SELECT 1" : change + " = '" + id + "'");
                });
          }
        });
    assertEnded(outcome, effects);
    if (outcome.equals("failed")) {
      assertThat(column("error")).contains("lease was renewed", "use READ COMMITTED");
    }
  }

  @Test
  void aReadOnlyTransactionCannotCompleteTheRun() throws SQLException {
    startOnConnection(
        (run, connection) -> {
          connection.setReadOnly(true);
          run.inTransaction(connection, () -> events.add("worked"));
        });
    assertEnded("failed", 0);
    assertThat(column("error")).contains("read-only");
  }

  @Test
  void theRunsLockLastsAsLongAsItsTransaction() throws SQLException {
    startOnConnection(
        (run, connection) -> {
          run.inTransaction(connection, () -> events.addAll(query(connection, LOCKS)));
          events.addAll(query(connection, LOCKS));
        });
    assertEnded("succeeded", 0);
    assertThat(events).containsExactly("1", "0");
  }

  @Test
  void aNulInAnErrorOrALogHarmsNothing() throws SQLException {
    startOnConnection(
        (run, connection) -> {
          run.log("in\0the log");
          throw new IllegalStateException("in\0the error");
        });
    assertEnded("failed", 0);
    assertThat(column("error")).contains("in\uFFFDthe error");
    assertThat(column("output")).contains("in\uFFFDthe log");
  }

  @Test
  void aNulInAValueIsKept() throws Exception {
    startOnConnection(
        (run, connection) -> {
          String value = run.on(connection).step("value", String.class, key -> "a\0");
          String data = run.waitForSignal("go", String.class, Duration.ofDays(1)).orElseThrow();
          run.inTransaction(connection, "\0", () -> {});
          run.inTransaction(connection, () -> run.setResult(value + data));
        });
    try (Connection connection = databases.connect(driver)) {
      Tasks tasks = server.client(driver).on(connection);
      tasks.signal(id, "go", "b\0");
      assertThat(tasks.waitForResult(id, String.class, Duration.ofSeconds(40))).contains("a\0b\0");
    }
  }

  private void writeAndSwallowAnError(Connection connection) throws SQLException {
    addEffect(connection);
    assertThatThrownBy(() -> execute(connection, "SELECT missing"));
  }

  private String column(String name) throws SQLException {
    return select("SELECT " + name + " FROM TaskHistory WHERE taskId = '" + id + "'").get(0);
  }

  private void startOnConnection(DataHandler<Connection> handler) throws SQLException {
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            handler.handle(run, connection);
          }
        });
    schedule(draft -> draft);
  }
}
