package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.TestDatabases.query;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.function.Consumer;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import taskbell.spi.RunTransaction;

/** Marks on Java's drivers, with its interrupts and its extension points. */
class MarkIT extends WorkerFixture {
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
  @CsvSource({
    "CONNECTOR_J,ROLLBACK,0",
    "MARIADB,ROLLBACK,0",
    "POSTGRES,ROLLBACK,0",
    "PGBOUNCER,ROLLBACK,0",
    "SQLITE,ROLLBACK,0",
    "MARIADB,COMMIT,1",
    "POSTGRES,COMMIT,1",
    "POSTGRES_AUTOSAVE,COMMIT,1",
    "SQLITE,COMMIT,1"
  })
  void workThatEndsItsTransactionFailsPermanently(Driver given, String end, int effects)
      throws SQLException {
    driver = given;
    startInTransaction(
        (run, connection) -> {
          if (end.equals("COMMIT")) {
            connection.commit();
          } else {
            connection.rollback();
          }
          addEffect(connection);
        });
    assertEnded("gave_up", effects);
  }

  @ParameterizedTest
  @CsvSource({
    "commit,do not commit",
    "checkpoint,would be saved even if",
    "nested,inside another",
    "nested on another connection,inside another",
    "another thread,give each attempt its own"
  })
  void refusesToSplitTheWritesFromTheirMark(String call, String error) throws SQLException {
    startInTransaction(
        (run, connection) -> {
          try (Connection other = databases.connect(driver)) {
            switch (call) {
              case "commit" -> Tasks.on(connection).commit();
              case "checkpoint" -> run.checkpoint(1);
              case "nested" -> run.inTransaction(connection, 1, () -> {});
              case "nested on another connection" -> run.inTransaction(other, () -> {});
              default -> {
                var shared = new FutureTask<>(() -> commitCheckpoint(run, connection));
                new Thread(shared).start();
                shared.get();
              }
            }
          }
        });
    assertEnded("failed", 0);
    assertThat(select("SELECT error FROM TaskHistory WHERE taskId = '" + id + "'").get(0))
        .contains(error);
  }

  @OnEachServer
  void aMarkThatWasRolledBackDoesNotExcuseARefusedOne(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver);
              Connection other = databases.connect(driver)) {
            run.join(connection).complete();
            connection.rollback();
            Tasks.on(other).delete(id);
            try (JoinedTransaction transaction = run.join(connection)) {
              addEffect(connection);
              transaction.complete();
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

  @OnEachServer
  void aFailedRollbackCommitsNothing(Driver given) throws SQLException {
    driver = given;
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

  @OnEachServer
  void aCancellationDuringTheCommitDoesNotUndoTheSuccess(Driver given) throws SQLException {
    driver = given;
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

  @OnEachServer
  void aRefusalLeavesTheRollbackToTheTransactionsOwner(Driver given) throws SQLException {
    driver = given;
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

  private static Void commitCheckpoint(Run run, Connection connection) throws SQLException {
    run.inTransaction(connection, 1, () -> {});
    return null;
  }

  /** Runs a task that adds an effect inside {@code inTransaction}, and goes on with the rest. */
  private void startInTransaction(DataHandler<Connection> rest) throws SQLException {
    start(
        run -> {
          try (Connection connection = databases.connect(driver)) {
            run.inTransaction(
                connection,
                () -> {
                  addEffect(connection);
                  rest.handle(run, connection);
                });
          }
        });
    schedule(draft -> draft);
  }
}
