package taskbell;

import static java.sql.Connection.TRANSACTION_REPEATABLE_READ;
import static java.sql.Connection.TRANSACTION_SERIALIZABLE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.TestDatabases.execute;
import static taskbell.TestDatabases.query;

import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Scheduling on PostgreSQL, where a failed statement aborts the caller's transaction. */
class PostgresSchedulingIT {
  private static final TaskClient CLIENT = TaskClient.builder().servers().build();
  private static final Duration HOUR = Duration.ofHours(1);
  private static TestDatabases databases;
  private static Connection other;
  private static Tasks others;

  @BeforeAll
  static void migrate(@TempDir Path folder) throws Exception {
    databases = new TestDatabases(folder);
    other = databases.connect(Driver.POSTGRES);
    others = CLIENT.on(other);
  }

  @AfterAll
  static void drop() throws SQLException {
    other.close();
    databases.drop();
  }

  @AfterEach
  void deleteTasks() throws SQLException {
    execute(other, "DELETE FROM Task");
  }

  static Stream<Arguments> snapshots() {
    return Stream.of(Driver.POSTGRES, Driver.POSTGRES_AUTOSAVE, Driver.PGBOUNCER)
        .flatMap(
            driver ->
                Stream.of(TRANSACTION_REPEATABLE_READ, TRANSACTION_SERIALIZABLE)
                    .map(isolation -> Arguments.of(driver, isolation)));
  }

  @ParameterizedTest
  @MethodSource("snapshots")
  void anIdThatWasTakenAfterTheSnapshotIsAResult(Driver driver, int isolation) throws SQLException {
    save(others, 0, 1);
    try (Connection connection = snapshot(driver, isolation)) {
      others.delete("t1");
      save(others, 2, 5);
      JdbcTasks tasks = CLIENT.on(connection);
      assertThat(save(tasks, 0, 1, 2, 3, 4, 5, 6))
          .containsExactly(false, true, false, true, true, false, true);
      assertThat(save(tasks, 2)).containsExactly(false);
      tasks.commit();
    }
    assertThat(query(other, "SELECT id FROM Task ORDER BY insertOrder"))
        .containsExactly("t0", "t2", "t5", "t1", "t3", "t4", "t6");
  }

  @ParameterizedTest
  @MethodSource("snapshots")
  void anEditNeverGoesByAnOldSnapshot(Driver driver, int isolation) throws SQLException {
    save(others, 0, 1, 2);
    try (Connection connection = snapshot(driver, isolation)) {
      others.delete("t1");
      others.pause("t2");
      save(others, 3);
      JdbcTasks tasks = CLIENT.on(connection);
      assertThat(List.of(tasks.delete("t1"), tasks.pause("t1"), tasks.resume("missing")))
          .containsOnly(false);
      assertMustRetry(() -> tasks.resume("t2"));
      assertMustRetry(() -> tasks.delete("t3"));
      assertMustRetry(tasks.schedule("job", null).id("t3").debounce(HOUR, HOUR)::save);
      assertThat(List.of(tasks.reschedule("t0", Schedule.after(HOUR)), tasks.pause("t0")))
          .containsOnly(true);
      tasks.commit();
    }
    assertThat(query(other, "SELECT id, status FROM Task ORDER BY id"))
        .containsExactly("t0|2", "t2|2", "t3|0");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aSaveThatWaitsForAnotherFindsItsIdTaken(boolean isAutoCommit) throws Exception {
    try (Connection first = databases.begin(Driver.POSTGRES);
        Connection second = databases.connect(Driver.POSTGRES)) {
      second.setTransactionIsolation(TRANSACTION_SERIALIZABLE);
      second.setAutoCommit(isAutoCommit);
      save(CLIENT.on(first), 0);
      FutureTask<List<Boolean>> waiting = startUntilBlocked(() -> save(CLIENT.on(second), 0, 1));
      first.commit();
      assertThat(waiting.get()).containsExactly(false, true);
      CLIENT.on(second).commit();
    }
    assertThat(query(other, "SELECT id FROM Task")).hasSize(2);
  }

  @Test
  void usesTheCurrentSchemaAndSurvivesOneWithoutTables() throws Exception {
    execute(other, "CREATE SCHEMA second");
    try (Connection connection =
        DriverManager.getConnection(
            databases.jdbcUrl(Driver.POSTGRES) + "&currentSchema=second",
            databases.login(Driver.POSTGRES)[0],
            databases.login(Driver.POSTGRES)[1])) {
      connection.setAutoCommit(false);
      JdbcTasks tasks = CLIENT.on(connection);
      for (ThrowingCallable call :
          List.<ThrowingCallable>of(() -> save(tasks, 0), () -> tasks.signal("t0", "go"))) {
        assertThatIllegalStateException()
            .isThrownBy(call)
            .withMessageContainingAll("search path", "taskbell migrate");
      }
      TestDatabases.migrate(databases.postgresUrl("second"));
      save(tasks, 0);
      tasks.commit();
    }
    assertThat(query(other, "SELECT id FROM second.Task")).containsExactly("t0");
    assertThat(query(other, "SELECT id FROM Task")).isEmpty();
  }

  @Test
  void refusesANulInANameAndKeepsOneInJson() throws SQLException {
    try (Connection connection = databases.begin(Driver.POSTGRES)) {
      JdbcTasks tasks = CLIENT.on(connection);
      List<ThrowingCallable> calls =
          List.of(
              tasks.schedule("job", null).id("a\0")::save,
              tasks.schedule("job\0s", null)::save,
              tasks.schedule("job", null).group("a\0")::save,
              tasks.schedule("job", null).mutex("a\0b")::save,
              tasks.schedule("job", null).option("after", List.of("a\0"))::save,
              () -> tasks.delete("a\0"),
              () -> tasks.signal("a", "\0"));
      calls.forEach(call -> assertThatIllegalArgumentException().isThrownBy(call));
      tasks.schedule("job", "\0").context("\0").option("description", "a\0b").save();
      tasks.commit();
    }
    assertThat(query(other, "SELECT dataMap, contextMap, options FROM Task"))
        .containsExactly("\"\\u0000\"|\"\\u0000\"|{\"description\":\"a\\u0000b\"}");
  }

  @Test
  void theCommitOfAnAbortedTransactionThrows() throws SQLException {
    try (Connection connection = databases.begin(Driver.POSTGRES)) {
      JdbcTasks tasks = CLIENT.on(connection);
      save(tasks, 0);
      assertThatThrownBy(() -> execute(connection, "SELECT missing"));
      assertThatThrownBy(tasks::commit).hasMessageContainingAll("has aborted", "missing");
      assertThat(query(connection, "SELECT id FROM Task")).isEmpty();
    }
  }

  @Test
  void aReadOnlyTransactionIsAnErrorAndNotATakenId() throws SQLException {
    try (Connection connection = databases.begin(Driver.POSTGRES)) {
      connection.setReadOnly(true);
      connection.setTransactionIsolation(TRANSACTION_REPEATABLE_READ);
      assertThatThrownBy(() -> save(CLIENT.on(connection), 0))
          .isInstanceOf(DatabaseException.class)
          .hasMessageContaining("read-only");
    }
  }

  @Test
  void aDelayCountsFromTheCallAndNotFromTheTransactionsStart() throws SQLException {
    try (Connection connection = databases.begin(Driver.POSTGRES)) {
      execute(connection, "SELECT pg_sleep(0.01)");
      CLIENT.on(connection).schedule("job", null).after(HOUR).save();
      assertThat(query(connection, "SELECT nextTriggerTime > now() + '1:00:00.005' FROM Task"))
          .containsExactly("t");
    }
  }

  private static Connection snapshot(Driver driver, int isolation) throws SQLException {
    Connection connection = databases.begin(driver);
    // JDBC's method would change a session that PgBouncer shares.
    String level = isolation == TRANSACTION_SERIALIZABLE ? "SERIALIZABLE" : "REPEATABLE READ";
    execute(connection, "SET TRANSACTION ISOLATION LEVEL " + level);
    execute(connection, "SELECT COUNT(*) FROM Task");
    return connection;
  }

  private static <T> FutureTask<T> startUntilBlocked(Callable<T> call) {
    var future = new FutureTask<>(call);
    new Thread(future).start();
    String waiting =
        "SELECT 1 FROM pg_stat_activity"
            + " WHERE datname = current_database() AND wait_event_type = 'Lock'";
    Await.until("it waits for a lock", () -> !query(other, waiting).isEmpty());
    return future;
  }

  private static void assertMustRetry(ThrowingCallable call) {
    assertThatThrownBy(call)
        .isInstanceOfSatisfying(
            DatabaseException.class,
            error -> assertThat(error.getCause().getSQLState()).isEqualTo("40001"));
  }

  /** Returns whether each id was free. */
  private static List<Boolean> save(Tasks tasks, int... ids) {
    var drafts = IntStream.of(ids).mapToObj(id -> tasks.schedule("job", id).id("t" + id)).toList();
    return tasks.saveAll(drafts).stream().map(Saved::created).toList();
  }
}
