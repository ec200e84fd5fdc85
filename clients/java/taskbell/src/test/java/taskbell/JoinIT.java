package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.TestDatabases.query;

import com.alibaba.druid.pool.DruidDataSource;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Transactions that the handler commits itself, also on a pool's connections. */
class JoinIT extends WorkerFixture {
  private static final String RELEASE_LOCKS = "SELECT RELEASE_ALL_LOCKS()";

  @ParameterizedTest
  @EnumSource
  void aJoinedTransactionIsMarkedOnce(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver);
              JoinedTransaction transaction = run.join(connection)) {
            addEffect(connection);
            assertThatThrownBy(() -> run.checkpoint(1)).hasMessageContaining("even if");
            assertThatThrownBy(Tasks.on(connection)::commit).hasMessageContaining("do not commit");
            transaction.complete();
            assertThatThrownBy(transaction::complete).hasMessageContaining("marked or closed");
            Tasks.on(connection).commit();
          }
        });
    schedule(draft -> draft);
    assertEnded("succeeded", 1);
  }

  @OnEachServer
  void aJoinedTransactionThatEndsEarlyCommitsNothing(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            try (JoinedTransaction transaction = run.join(connection)) {
              addEffect(connection);
              connection.rollback();
              addEffect(connection);
              transaction.complete();
            } finally {
              connection.commit();
            }
          }
        });
    schedule(draft -> draft);
    assertEnded("gave_up", 0);
  }

  @Test
  void aJoinedTransactionThatIsNeverClosedEndsWithItsAttempt() throws SQLException {
    try (Connection kept = databases.begin(driver)) {
      start(run -> run.join(kept));
      schedule(draft -> draft);
      assertEnded("succeeded", 0);
      assertThat(query(kept, RELEASE_LOCKS)).containsExactly("0");
      Tasks.on(kept).commit();
    }
  }

  @OnEachServer
  void aTransactionWithoutAMarkIsRolledBack(Driver given) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            JoinedTransaction transaction = run.join(connection);
            addEffect(connection);
            transaction.close();
            // MyBatis does this when it closes a session in which it has seen no write.
            connection.setAutoCommit(true);
            throw new IllegalStateException("no stock");
          }
        });
    schedule(draft -> draft);
    assertEnded("failed", 0);
  }

  @Test
  void aBadCheckpointLeavesTheTransactionUsable() throws SQLException {
    start(
        run -> {
          try (Connection connection = databases.begin(driver)) {
            assertThatThrownBy(
                    () -> run.inTransaction(connection, Double.NaN, () -> events.add("worked")))
                .isInstanceOf(IllegalArgumentException.class);
            try (JoinedTransaction transaction = run.join(connection)) {
              addEffect(connection);
              assertThatThrownBy(() -> transaction.checkpoint(Double.NaN))
                  .isInstanceOf(IllegalArgumentException.class);
              transaction.complete();
              connection.commit();
            }
          }
        });
    schedule(draft -> draft);
    assertEnded("succeeded", 1);
    assertThat(events).isEmpty();
  }

  @OnEachServer
  void anInterceptorSeesTheSuccessOfAHandlerThatThrowsAfterItsCommit(Driver given)
      throws SQLException {
    driver = given;
    Handler handler =
        run -> {
          try (Connection connection = databases.begin(driver)) {
            run.join(connection).complete();
            connection.commit();
          }
          throw new IllegalStateException("too late");
        };
    start(
        server
            .worker(driver)
            .shutdownGrace(Duration.ZERO)
            .intercept((run, next) -> events.add(next.get().name()))
            .handle(id, handler));
    schedule(draft -> draft);
    assertEnded("succeeded", 0);
    assertThat(events).containsExactly("succeeded");
  }

  @Test
  void aConnectionThatIsBackInItsPoolDoesNotKeepTheRunsName() throws SQLException {
    try (DruidDataSource pool = pool(Driver.CONNECTOR_J)) {
      start(
          run -> {
            Connection connection = pool.getConnection();
            connection.setAutoCommit(false);
            JoinedTransaction transaction = run.join(connection);
            // Hibernate does this at a rollback.
            connection.close();
            transaction.close();
            try (Connection next = pool.getConnection()) {
              events.addAll(query(next, RELEASE_LOCKS));
            }
          });
      schedule(draft -> draft);
      assertEnded("succeeded", 0);
    }
    assertThat(events).containsExactly("0");
  }

  @ParameterizedTest
  @EnumSource(names = {"CONNECTOR_J", "POSTGRES"})
  void schedulingAndMarksWorkWithDruidsWallFilter(Driver given) throws SQLException {
    driver = given;
    String locks = driver.isPostgres() ? PostgresMarkIT.LOCKS : RELEASE_LOCKS;
    try (DruidDataSource pool = pool(driver)) {
      pool.setFilters("stat,wall");
      start(
          run -> {
            try (Connection connection = pool.getConnection()) {
              run.inTransaction(
                  connection,
                  () -> {
                    addEffect(connection);
                    Tasks tasks = Tasks.on(connection);
                    String next = tasks.schedule("other", null).save().id();
                    events.add("again " + tasks.schedule("other", null).id(next).save().created());
                    var later = Schedule.after(Duration.ofHours(1));
                    boolean isEdited = tasks.reschedule(next, later) && tasks.pause(next);
                    events.add("edited " + (isEdited && tasks.resume(next) && tasks.delete(next)));
                    Duration hour = Duration.ofHours(1);
                    tasks.schedule("other", null).debounce(hour, hour).id(id + "/next").save();
                    events.add("found " + tasks.pause(next));
                    events.add("locks " + query(connection.unwrap(Connection.class), locks));
                  });
            }
          });
      schedule(draft -> draft);
      assertEnded("succeeded", 1);
    }
    assertThat(events).containsExactly("again false", "edited true", "found false", "locks [1]");
  }

  /** It has one connection, so that a test sees what the next user of the pool would. */
  private static DruidDataSource pool(Driver driver) {
    var pool = new DruidDataSource();
    pool.setUrl(databases.jdbcUrl(driver));
    pool.setUsername(databases.login(driver)[0]);
    pool.setPassword(databases.login(driver)[1]);
    pool.setMaxActive(1);
    return pool;
  }
}
