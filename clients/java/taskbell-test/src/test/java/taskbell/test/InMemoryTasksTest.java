package taskbell.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.test.ExpectedTask.task;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.GsonBuilder;
import java.time.Clock;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneOffset;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import taskbell.TaskClient;
import taskbell.TaskFailedException;

class InMemoryTasksTest extends TasksContract {
  record Refund(int orderId) {}

  @BeforeEach
  void create() {
    var memory = new InMemoryTasks();
    tasks = memory;
    scheduled = memory;
  }

  @Test
  void usesTheGivenClientAndClock() {
    String trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    var naming = FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES;
    TaskClient client =
        TaskClient.builder()
            .servers()
            .gson(new GsonBuilder().setFieldNamingPolicy(naming).create())
            .types(data -> "refund")
            .traceparent(() -> trace)
            .build();
    var memory = new InMemoryTasks(client, Clock.fixed(Instant.EPOCH, ZoneOffset.UTC));
    memory.schedule(new Refund(7)).after(Duration.ofSeconds(5)).save();

    ScheduledTask task = memory.assertScheduled(task(new Refund(7)).at(Instant.ofEpochSecond(5)));
    assertThat(task.type() + task.data()).isEqualTo("refund{\"order_id\":7}");
    assertThat(task.context()).contains(trace);
    memory.clear();
    memory.assertNothingScheduled();
  }

  @Test
  void givesTheResultThatTheTestChooses() throws Exception {
    var memory = new InMemoryTasks();
    memory.succeed("good", new CloseOrder(7));
    memory.fail("bad", "closed");
    assertThat(memory.waitForResult("good", CloseOrder.class, Duration.ZERO))
        .contains(new CloseOrder(7));
    assertThatThrownBy(() -> memory.waitForResult("bad", CloseOrder.class, Duration.ZERO))
        .isInstanceOf(TaskFailedException.class)
        .hasMessage("the task bad failed: closed");
  }
}
