package taskbell.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.gson.reflect.TypeToken;
import java.io.IOException;
import java.lang.reflect.Type;
import java.sql.Connection;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import taskbell.GiveUp;
import taskbell.Handler;
import taskbell.Run;
import taskbell.StepUnknown;
import taskbell.Suspended;

/** Steps, delays and waits in a {@link TestRun}. */
class FlowTest {
  private static final Duration DAY = Duration.ofDays(1);

  private final List<Object> events = new ArrayList<>();
  private final TestRun test = new TestRun();

  private void flow(Run run) {
    run.step("call", Boolean.class, key -> events.add("call"));
    run.checkpoint(run.lastCheckpoint(Integer.class).orElse(0) + run.attempt());
    run.delay("cool", Duration.ofHours(1));
    run.setResult(run.waitForSignal("answer", CloseOrder.class, DAY).orElse(null));
  }

  @Test
  void runsAFlowAcrossAttempts() {
    assertThat(test.execute(this::flow).assertSuspendedAt("cool").waitingFor())
        .contains(new RunReport.Wait("cool", false, Duration.ofHours(1)));
    RunReport second = test.skipDelay("cool").execute(this::flow);
    assertThat(second.waitingFor()).contains(new RunReport.Wait("answer", true, DAY));
    assertThatThrownBy(() -> second.assertSuspendedAt("cool")).hasMessageContaining("at answer");

    RunReport last = test.signal("answer", new CloseOrder(7)).execute(this::flow);
    assertThat(last.result(CloseOrder.class)).contains(new CloseOrder(7));
    assertThat(last.steps()).containsExactly("call", "cool", "answer");
    assertThat(last.step("call", Boolean.class)).contains(true);
    assertThat(last.checkpoints(Integer.class)).containsExactly(1 + 2 + 3);
    assertThat(events).containsExactly("call");
  }

  @Test
  void aWaitEndsWithAnEarlySignalOrItsTimeoutButNeverBoth() {
    test.storedStep("call", true).skipDelays().timeOut("answer");
    test.execute(this::flow).assertSucceeded();
    RunReport late = test.signal("answer", new CloseOrder(7)).execute(this::flow);
    assertThat(late.assertSucceeded().result(CloseOrder.class)).isEmpty();
    assertThat(events).isEmpty();

    var early = new TestRun().skipDelays().timeOut("answer").signal("answer", null);
    assertThat(early.execute(this::flow).result(CloseOrder.class)).contains(new CloseOrder(0));
    assertThatThrownBy(() -> early.signal(new SentSignal("other", "answer", "{}")))
        .hasMessageContaining("not for this run's task");
  }

  @Test
  void everyAttemptGetsTheValueFromItsJson() {
    Type orders = new TypeToken<List<CloseOrder>>() {}.getType();
    Handler handler =
        run -> {
          events.add(run.step("list", orders, key -> List.of(Map.of("order", 7))));
          events.add(run.step("null", String.class, key -> run.attempt() == 1 ? null : "again"));
        };
    test.execute(handler).assertSucceeded();
    test.execute(handler).assertSucceeded();
    var list = List.of(new CloseOrder(7));
    assertThat(events).containsExactly(list, null, list, null);
  }

  @Test
  void aCallThatThrewIsUnknownAndIsNotRepeated() {
    test.taskId("退款").scheduledAt(Instant.ofEpochMilli(1234)).shard(2, 3);
    Handler handler =
        run ->
            run.stepOnce(
                "pay",
                key -> {
                  events.add(key);
                  throw new IOException("no reply");
                });
    assertThat(test.execute(handler).outcome()).isEqualTo("failed");
    RunReport second = test.execute(handler);
    assertThat(second.toString()).startsWith("gave_up: step `pay`: ");
    // printf '退款\n1234\n2\npay' | sha256sum
    assertThat(events).containsExactly("2749142fc532e2153b96caed4a87254b");
    assertThat(events).containsExactly(((StepUnknown) second.exception().orElseThrow()).key());
    assertThat(new TestRun().unknownStep("pay").execute(handler).exception())
        .containsInstanceOf(StepUnknown.class);
  }

  @Test
  void aSwallowedSuspensionStillSuspendsAndSavesNothingMore() {
    Connection connection = test.connection();
    RunReport report =
        test.execute(
            run -> {
              assertThatThrownBy(() -> run.delay("cool", DAY)).isInstanceOf(Suspended.class);
              for (Handler call :
                  List.<Handler>of(
                      same -> run.step("next", key -> events.add(key)),
                      same -> run.checkpoint(1),
                      same -> run.inTransaction(connection, () -> events.add("work")))) {
                try {
                  call.handle(run);
                } catch (Suspended again) {
                  events.add("refused");
                }
              }
            });
    report.assertSuspendedAt("cool");
    assertThat(events).containsExactly("refused", "refused", "refused");
  }

  @Test
  void aRunThatWasTakenBackStoresNoStep() {
    Connection connection = test.takenBack().connection();
    RunReport report = test.execute(run -> run.on(connection).step("a", key -> {}));
    assertThat(report.outcome()).isEqualTo("lost");
    assertThat(report.steps()).isEmpty();
  }

  @ParameterizedTest
  @CsvSource({
    "padded,' a',white space",
    "twice,a,used twice",
    "nested,a,inside or beside the step `outer`",
    "beside,a,inside or beside the step `outer`",
    "checkpoint,a,no checkpoint or completion",
    "completion,a,no checkpoint or completion",
    "in a transaction,a,run.on(connection)",
    "too many,1000,at most 1000",
    "too large,a,65536 bytes",
    "not JSON,a,is not JSON",
    "negative,a,is negative",
    "other type,old,does not fit CloseOrder",
    "other kind,old,was stored as a step"
  })
  void aMistakeGivesUpAndNamesTheStep(String mistake, String name, String why) {
    RunReport report = test.storedStep("old", "text").execute(run -> make(mistake, run));
    assertThat(report.toString()).startsWith("gave_up: step `" + name + "`: ").contains(why);
    assertThat(report.step("old", String.class)).contains("text");
    assertThat(events).isEmpty();
  }

  private void make(String mistake, Run run) throws Exception {
    switch (mistake) {
      case "padded" -> run.step(" a", events::add);
      case "twice" -> {
        assertThatThrownBy(() -> run.step("a", key -> Integer.parseInt(key + "x")));
        run.step("a", events::add);
      }
      case "nested" -> run.step("outer", key -> run.delay("a", DAY));
      case "beside" ->
          run.step(
              "outer",
              key -> {
                var other = new FutureTask<>(() -> run.step("a", events::add), null);
                new Thread(other).start();
                throw (GiveUp) assertThatThrownBy(other::get).actual().getCause();
              });
      case "checkpoint" -> run.step("a", key -> run.checkpoint(1));
      case "completion" -> run.step("a", key -> run.inTransaction(test.connection(), () -> {}));
      case "in a transaction" ->
          run.inTransaction(test.connection(), () -> run.step("a", events::add));
      case "too many" -> {
        for (int number = 1; number < 1000; number++) {
          run.step(Integer.toString(number), key -> {});
        }
        run.step("old", events::add);
        run.step("1000", events::add);
      }
      case "too large" -> run.step("a", String.class, key -> "x".repeat(65_534));
      case "not JSON" -> run.step("a", Double.class, key -> Double.NaN);
      case "negative" -> run.delay("a", DAY.negated());
      case "other type" -> run.stepOnce("old", CloseOrder.class, key -> null);
      default -> run.delay("old", DAY);
    }
  }
}
