package taskbell.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.test.ExpectedTask.task;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.Test;
import taskbell.GiveUp;
import taskbell.Run;
import taskbell.Snooze;
import taskbell.Worker;

class TestRunTest {
  @Test
  void givesTheHandlerItsInputsAndReportsItsOutputs() {
    RunReport report =
        TestRun.of(new CloseOrder(7))
            .attempt(3)
            .shard(1, 4, "north")
            .checkpoint(10)
            .execute(
                CloseOrder.class,
                (run, data) -> {
                  assertThat(Run.current()).containsSame(run);
                  run.log(run.type() + " " + data.order() + " " + run.attempt());
                  run.log(run.shard());
                  run.progress(1, 2);
                  run.checkpoint(run.lastCheckpoint(Integer.class).orElseThrow() + 1);
                  run.setResult(data);
                })
            .assertSucceeded();
    assertThat(report.lines())
        .containsExactly("order.close 7 3", "Shard[index=1, count=4, parameter=north]");
    assertThat(report.progress()).contains(new RunReport.Progress(1, 2));
    assertThat(report.checkpoints(Integer.class)).containsExactly(11);
    assertThat(report.result(CloseOrder.class)).contains(new CloseOrder(7));
    assertThat(report.completedInTransaction()).isFalse();
    assertThat(Run.current()).isEmpty();
  }

  @Test
  void reportsEachWayToEnd() {
    var error = new AssertionError("in the handler");
    assertThatThrownBy(throwing(error)::assertSucceeded)
        .hasMessageContaining("failed")
        .hasCause(error);
    assertThat(throwing(new GiveUp("no account"))).hasToString("gave_up: no account");
    assertThat(throwing(new Snooze(Duration.ofMinutes(1))).snooze())
        .contains(Duration.ofMinutes(1));
    assertThat(TestRun.of("text").execute(CloseOrder.class, (run, data) -> {}).outcome())
        .isEqualTo("gave_up");
    assertThat(new TestRun().execute(run -> run.setResult("x".repeat(16_383))).outcome())
        .isEqualTo("gave_up");
  }

  @Test
  void aCommittedMarkOutranksALaterException() {
    var test = new TestRun();
    Connection connection = test.connection();
    RunReport report =
        test.execute(
            run -> {
              run.setResult(5);
              run.join(connection).complete();
              connection.commit();
              throw new IllegalStateException("too late");
            });
    assertThat(report.assertSucceeded().completedInTransaction()).isTrue();
    assertThat(report.result(Integer.class)).contains(5);
  }

  @Test
  void aMarkThatIsNotCommittedIsNoSuccess() {
    var test = new TestRun();
    Connection connection = test.connection();
    RunReport report =
        test.execute(
            run -> {
              run.inTransaction(connection, 1, () -> {});
              run.join(connection).checkpoint(2);
              connection.rollback();
              run.join(connection).complete();
            });
    assertThat(report.outcome()).isEqualTo("failed");
    assertThat(report.completedInTransaction()).isFalse();
    assertThat(report.checkpoints(Integer.class)).containsExactly(1);
  }

  @Test
  void aTransactionThatEndsBeforeItsMarkFailsPermanently() {
    var test = new TestRun();
    Connection connection = test.connection();
    assertThat(test.execute(run -> run.inTransaction(connection, connection::commit)).outcome())
        .isEqualTo("gave_up");
    assertThat(test.execute(run -> run.inTransaction(connection, connection::rollback)).outcome())
        .isEqualTo("gave_up");
  }

  @Test
  void aCompletedRunRefusesFurtherMarks() {
    var test = new TestRun();
    Connection connection = test.connection();
    RunReport report =
        test.execute(
            run -> {
              run.join(connection).complete();
              connection.commit();
              run.join(connection).checkpoint(1);
              connection.commit();
            });
    assertThat(report.assertSucceeded().checkpoints(Integer.class)).isEmpty();
  }

  @Test
  void marksWorkOnADatabaseWithoutTaskbellsTables() throws SQLException {
    try (Connection connection = DriverManager.getConnection("jdbc:sqlite::memory:");
        Statement sql = connection.createStatement()) {
      sql.execute("CREATE TABLE Effect (attempt)");
      var worker =
          Worker.builder()
              .handle(
                  CloseOrder.class,
                  (run, data) ->
                      run.inTransaction(
                          connection, () -> sql.execute("INSERT INTO Effect VALUES (1)")));
      var test = TestRun.of(new CloseOrder(7));
      assertThat(test.execute(worker).completedInTransaction()).isTrue();
      assertThat(test.takenBack().execute(worker).outcome()).isEqualTo("lost");
      assertThat(Thread.interrupted()).isFalse();
      assertThat(sql.executeUpdate("DELETE FROM Effect")).isEqualTo(1);

      var watching = new TestRun();
      assertThat(watching.execute(run -> run.join(connection).complete()).error())
          .hasValueSatisfying(error -> assertThat(error).contains("auto-commit"));
      connection.setAutoCommit(false);
      assertThat(watching.execute(run -> run.join(watching.watch(connection)).complete()).outcome())
          .isEqualTo("failed");
    }
  }

  @Test
  void runsTheStepsOfARound() {
    var test = new TestRun().type("report").shardFailed(1, "no data").shardSucceeded(0, 12);
    RunReport report =
        test.executeAfterRound(
            (run, results) ->
                results.forEach(
                    shard ->
                        run.log(shard + " " + shard.result() + " " + shard.error().orElse("-"))));
    assertThat(report.lines())
        .containsExactly("shard 0 succeeded 12 -", "shard 1 failed null no data");

    var worker = Worker.builder().beforeRound("report", run -> run.log("before"));
    assertThatIllegalArgumentException()
        .isThrownBy(() -> test.execute(worker))
        .withMessage("the worker has no handler for the type report");
    assertThat(test.phase("before").execute(worker).lines()).containsExactly("before");
  }

  @Test
  void runsATaskThatWasScheduled() {
    var tasks = new InMemoryTasks();
    tasks.schedule(new CloseOrder(7)).id("close-7").context(Map.of("tenant", "acme")).save();
    var worker =
        Worker.builder()
            .canary("v2")
            .handle(
                CloseOrder.class,
                (run, data) -> tasks.schedule("mail", run.taskId() + run.context()).save());
    TestRun.of(tasks.all().get(0)).execute(worker).assertSucceeded();
    assertThat(tasks.assertScheduled(task("mail").data("close-7{\"tenant\":\"acme\"}")).canary())
        .isEqualTo("v2");
  }

  @Test
  void anInterceptorThatThrowsFailsOnlyAnAttemptThatHasNotRun() {
    var late =
        Worker.builder()
            .handle("test", run -> {})
            .intercept(
                (run, attempt) -> {
                  throw new IllegalStateException("after " + attempt.get());
                });
    new TestRun().execute(late).assertSucceeded();
    var skipping = Worker.builder().handle("test", run -> {}).intercept((run, attempt) -> {});
    assertThat(new TestRun().execute(skipping).outcome()).isEqualTo("failed");
  }

  private static RunReport throwing(Throwable thrown) {
    return new TestRun()
        .execute(
            run -> {
              if (thrown instanceof Error error) {
                throw error;
              }
              throw (Exception) thrown;
            });
  }
}
