package taskbell.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.test.ExpectedTask.anyTask;
import static taskbell.test.ExpectedTask.task;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import taskbell.Saved;
import taskbell.Schedule;
import taskbell.Tasks;

/** What holds both in memory and in a database. */
abstract class TasksContract {
  private static final Duration DELAY = Duration.ofMinutes(30);
  private static final Instant TIME = Instant.parse("2040-01-01T00:00:00.000001Z");
  private static final long ORDER = 9007199254740993L;

  Tasks tasks;
  ScheduledTasks scheduled;

  @Test
  void findsATaskByTypeIdDataAndTime() {
    scheduled.assertNothingScheduled();
    tasks.schedule(new CloseOrder(ORDER)).id("close").after(DELAY).mutex("m").save();
    tasks.schedule("Report", Map.of("a", 1, "b", 2)).at(TIME).save();
    tasks.schedule("report", null).cron("@daily", "Asia/Tokyo").save();

    ExpectedTask close = task(new CloseOrder(ORDER)).id("close").after(DELAY);
    assertThat(scheduled.assertScheduled(close).mutex()).isEqualTo("m");
    scheduled.assertScheduled(task("report").data(Map.of("b", 2.0, "a", 1)).at(TIME));
    scheduled.assertScheduled(task("report").data(null).cron("@daily", "Asia/Tokyo"));
    scheduled.assertScheduled(2, task("report"));
    List.of(
            task(new CloseOrder(ORDER - 1)),
            task(CloseOrder.class).id("other"),
            anyTask().after(DELAY.plusMinutes(1)),
            anyTask().after(DELAY.minusMinutes(1)),
            anyTask().at(TIME.plusMillis(1)),
            anyTask().cron("@daily", "GMT"),
            anyTask().paused())
        .forEach(scheduled::assertNotScheduled);
  }

  @Test
  void findsATaskByGroupAndOrder() {
    tasks.schedule("job", null).id("first").group("Acme").mutex("order-7").ordered().save();
    tasks.schedule("job", null).id("unordered").mutex("order-7").save();

    ScheduledTask first = scheduled.assertScheduled(anyTask().orderedIn("order-7"));
    assertThat(scheduled.assertScheduled(anyTask().group("Acme"))).isEqualTo(first);
    scheduled.assertNotScheduled(anyTask().group("acme"));
    scheduled.assertNotScheduled(anyTask().orderedIn("order-8"));
    TestRun.of(first).execute(run -> assertThat(run.group()).hasValue("Acme")).assertSucceeded();
  }

  @Test
  void aFailureListsTheTasks() {
    tasks.schedule(new CloseOrder(7)).id("close-7").at(TIME).save();
    String listed =
        "\n  order.close with id close-7, data {\"order\":7}, due at 2040-01-01T00:00:00.001Z";
    assertThatThrownBy(() -> scheduled.assertScheduled(task("order.close").id("close-8")))
        .isInstanceOf(AssertionError.class)
        .hasMessage(
            "Expected one task with type order.close, id close-8, but found 0. The tasks are:"
                + listed);
    assertThatThrownBy(() -> scheduled.assertNotScheduled(task("order.close")))
        .hasMessage("Expected no task with type order.close, but found 1." + listed);
    assertThatThrownBy(scheduled::assertNothingScheduled).hasMessageEndingWith(listed);
  }

  @Test
  void theFirstTaskWithAnIdWins() {
    tasks.schedule("job", 1).id("a").save();
    assertThat(
            tasks.saveAll(
                List.of(
                    tasks.schedule("job", 2).id("a"),
                    tasks.schedule("job", 3).id("b"),
                    tasks.schedule("job", 4).id("b"))))
        .containsExactly(new Saved("a", false), new Saved("b", true), new Saved("b", false));
    assertThat(scheduled.all()).extracting(ScheduledTask::data).containsExactly("1", "3");
  }

  @Test
  void aDebouncedSaveReplacesTheTaskAndMovesItUpToTheBound() {
    Duration bound = DELAY.multipliedBy(3);
    tasks.schedule("job", 1).id("a").mutex("m").at(TIME).save();
    tasks.pause("a");
    assertThat(tasks.schedule("job", 2).id("a").debounce(DELAY, bound).save().created()).isTrue();
    assertThat(scheduled.assertScheduled(anyTask().data(2).after(DELAY).paused()).mutex()).isNull();

    Duration day = Duration.ofDays(1);
    tasks.schedule("job", 3).id("a").debounce(DELAY.multipliedBy(2), day).save();
    scheduled.assertScheduled(anyTask().data(3).after(DELAY.multipliedBy(2)));
    tasks.schedule("job", 4).id("a").debounce(day, day).save();
    scheduled.assertScheduled(anyTask().data(4).after(bound));
  }

  @Test
  void aBadDraftSavesNothing() {
    var drafts = List.of(tasks.schedule("job", 1), tasks.schedule("job", 2).priority(5));
    assertThatIllegalArgumentException().isThrownBy(() -> tasks.saveAll(drafts));
    assertThatIllegalArgumentException()
        .isThrownBy(() -> tasks.schedule("unannotated"))
        .withMessageContaining("@TaskType");
    scheduled.assertNothingScheduled();
  }

  @Test
  void editsShowInTheAssertions() {
    tasks.schedule("job", null).id("a").cron("@daily").save();
    assertThat(List.of(tasks.pause("a"), tasks.reschedule("a", Schedule.after(DELAY))))
        .containsOnly(true);
    assertThat(scheduled.assertScheduled(anyTask().paused().after(DELAY)).cron()).isNull();
    assertThat(tasks.resume("a")).isTrue();
    scheduled.assertNotScheduled(anyTask().paused());
    assertThat(tasks.delete("a")).isTrue();
    assertThat(List.of(tasks.pause("a"), tasks.resume("a"), tasks.delete("a"))).containsOnly(false);
    scheduled.assertNothingScheduled();
  }

  @Test
  void findsASignalByTaskNameAndData() {
    assertThatIllegalArgumentException().isThrownBy(() -> tasks.signal("a", "bank "));
    assertThatIllegalArgumentException().isThrownBy(() -> tasks.signal(" ", "bank"));
    assertThatIllegalArgumentException()
        .isThrownBy(() -> tasks.signal("a", "bank", "x".repeat(65_534)));
    scheduled.assertNothingSignalled();
    tasks.schedule("job", null).id("a").save();
    tasks.signal("a", "bank", new CloseOrder(ORDER));
    tasks.signal("a", "Bank");

    scheduled.assertSignalled("a", "bank", new CloseOrder(ORDER));
    assertThat(scheduled.assertSignalled("a", "Bank", null).data()).isEqualTo("{}");
    assertThatThrownBy(() -> scheduled.assertSignalled("a", "bank", new CloseOrder(ORDER - 1)))
        .hasMessageContaining("Expected the data");
    assertThatThrownBy(() -> scheduled.assertSignalled("b", "bank"))
        .hasMessageContaining("found 0");
    assertThatThrownBy(scheduled::assertNothingSignalled).hasMessageContaining("found 2");
  }
}
