package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static taskbell.TestDatabases.execute;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Steps of a run that has been taken over, or whose commit the database has lost. */
class LostStepsIT extends WorkerFixture {
  /** A run starts with a lease of 7.5 seconds. */
  private static final Duration WITHIN_LEASE = Duration.ofSeconds(6);

  @ParameterizedTest
  @CsvSource({
    "MARIADB,step,return,1",
    "MARIADB,step,complete,2",
    "MARIADB,step,checkpoint,2",
    "MARIADB,step,step,2",
    "MARIADB,step,server,1",
    "MARIADB,checkpoint,return,1",
    "MARIADB,server,complete,1",
    "POSTGRES,step,complete,2",
    "POSTGRES,checkpoint,return,1"
  })
  void anAttemptStartsAgainIfTheDatabaseHasLostACommit(
      Driver given, String first, String then, int effects) throws SQLException {
    driver = given;
    start(
        run -> {
          try (Connection connection = databases.connect(driver)) {
            save(run, connection, first, "a");
            if (run.attempt() == 1) {
              // What a failover to a replica that lags would leave.
              change(connection, "DELETE FROM TaskStep WHERE taskId");
              change(connection, "DELETE FROM Effect WHERE task");
              change(
                  connection,
                  "UPDATE TaskRun SET commits = 0, stepsId = NULL, checkpoint = NULL WHERE taskId");
            }
            save(run, connection, then, "b");
          }
        });
    schedule(draft -> draft);
    Await.until("the run has succeeded", () -> history().contains("succeeded"));
    assertThat(history()).containsExactlyInAnyOrder("lost", "succeeded");
    assertThat(select("SELECT task FROM Effect WHERE task = '" + id + "'")).hasSize(effects);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aStepThroughTheServerIsRefusedAsSoonAsTheRunIsTaken(boolean isOnce) throws SQLException {
    start(
        run -> {
          long started = System.nanoTime();
          try (Connection other = databases.connect(driver)) {
            Steps.Action<SQLException> work =
                key -> change(other, "UPDATE TaskRun SET token = token + 1000000 WHERE taskId");
            if (isOnce) {
              run.stepOnce("call", work);
            } else {
              run.step("call", work);
            }
          } catch (Cancelled cancelled) {
            boolean isSoon = System.nanoTime() - started < WITHIN_LEASE.toNanos();
            events.add(cancelled.reason() + (isSoon ? " soon" : " late"));
          }
        });
    schedule(draft -> draft);
    Await.until("the step is refused", () -> !events.isEmpty());
    assertThat(events).containsExactly("lost soon");
    assertThat(select("SELECT 1 FROM TaskStep WHERE state = 'done' AND taskId = '" + id + "'"))
        .isEmpty();
  }

  private void save(Run run, Connection connection, String how, String name) throws SQLException {
    switch (how) {
      case "step" -> run.on(connection).step(name, key -> addEffect(connection));
      case "server" -> run.step(name, key -> {});
      case "checkpoint" -> run.inTransaction(connection, name, () -> addEffect(connection));
      case "complete" -> run.inTransaction(connection, () -> addEffect(connection));
      default -> assertThat(how).isEqualTo("return");
    }
  }

  private void change(Connection connection, String upToTheId) throws SQLException {
    execute(connection, upToTheId + " = '" + id + "'");
  }
}
