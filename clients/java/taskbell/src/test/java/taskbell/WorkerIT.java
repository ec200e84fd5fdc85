package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What is particular to a Java worker: its interceptors, its state and its stop. */
class WorkerIT extends WorkerFixture {
  @TaskType("Refund")
  record Refund(long order) {}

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
                  String phase = Run.current().orElseThrow().phase().orElse("shard");
                  events.add(phase + " " + attempt.get().name());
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

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void threadLocalsLastOnlyOnReusedThreads(boolean reuse) throws SQLException {
    var local = ThreadLocal.withInitial(() -> "new");
    Handler handler =
        run -> {
          events.add(local.get());
          local.set("used");
        };
    Worker.Builder builder = server.worker(driver).slots(1).handle(id, handler);
    start(reuse ? builder.reuseThreads(true) : builder);
    schedule(draft -> draft.shards(20));
    Await.until("every shard has run", () -> events.size() == 20);
    assertThat(events.contains("used")).isEqualTo(reuse);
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
}
