package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonParser;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.Timer;
import io.micrometer.tracing.Span;
import io.micrometer.tracing.TraceContext;
import io.micrometer.tracing.Tracer;
import java.io.IOException;
import java.time.Duration;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.MDC;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.test.util.ReflectionTestUtils;
import taskbell.Run;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;

class ObservabilityIT {
  private final Server server = Server.get();
  private final Tasks tasks = Shop.bean(Tasks.class);

  static class Handlers {
    private static final Logger LOG = LoggerFactory.getLogger("taskbell.spring.tests.Billing");

    @Autowired Tracer tracer;
    @Autowired Tasks tasks;

    @TaskHandler(value = "logs", maxAttempts = 1)
    void logs() throws Exception {
      LOG.debug("below the console's level");
      LOG.info("charging {}", new TreeMap<>(MDC.getCopyOfContextMap()));
      LOG.warn("declined", new IOException("the bank is closed"));
      var other = new Thread(() -> LOG.info("from another thread"));
      other.start();
      other.join();
      throw new IOException("the handler's own");
    }

    @TaskHandler("traced")
    void traced(Run run) {
      TraceContext span = tracer.currentSpan().context();
      run.log(span.traceId() + " " + span.parentId() + " " + span.spanId());
      tasks.schedule("nobody", null).id(run.taskId() + "-next").after(Duration.ofDays(1)).save();
    }

    @TaskHandler(value = "timed", maxAttempts = 2, backoff = "10ms")
    void timed(Run run) throws IOException {
      if (run.attempt() == 1) {
        throw new IOException("once");
      }
    }
  }

  @Test
  void theHandlersOwnLinesReachTheConsole() {
    server.insert("logs");
    assertThat(server.firstAttempt("logs").output())
        .contains("INFO Billing: charging", "taskId=logs", "taskType=logs", "taskAttempt=1")
        .contains("taskRound=0", "taskShard=0", "traceId=")
        .contains("WARN Billing: declined\njava.io.IOException: the bank is closed")
        .containsOnlyOnce("the handler's own")
        .doesNotContain("below the console's level", "from another thread");
  }

  @Test
  void aTaskContinuesTheTraceThatScheduledIt() {
    Tracer tracer = Shop.bean(Tracer.class);
    Span request = tracer.nextSpan().start();
    Tracer.SpanInScope scope = tracer.withSpan(request);
    try (scope) {
      tasks.schedule("traced", null).id("traced").save();
    }
    String[] attempt = server.firstAttempt("traced").output().strip().split(" ");
    assertThat(attempt[0]).isEqualTo(request.context().traceId());
    assertThat(attempt[1]).isEqualTo(request.context().spanId());
    var context = JsonParser.parseString(server.column("contextMap", "traced-next"));
    assertThat(context.getAsJsonObject().get("traceparent").getAsString())
        .isEqualTo("00-%s-%s-01", attempt[0], attempt[2]);
  }

  @Test
  void aTaskFromOutsideATraceHasNone() {
    String id = tasks.schedule("nobody", null).after(Duration.ofDays(1)).save().id();
    assertThat(String.valueOf(server.column("contextMap", id))).doesNotContain("traceparent");
  }

  @Test
  void attemptsAreTimedWithBoundedTags() {
    server.insert("timed");
    server.attempts("timed", 2);
    MeterRegistry meters = Shop.bean(MeterRegistry.class);
    Timer failed =
        meters.get("taskbell.worker.attempt").tags("type", "timed", "outcome", "failed").timer();
    assertThat(failed.count()).isOne();
    assertThat(failed.getId().getTags())
        .map(Tag::getKey)
        .containsExactlyInAnyOrder("type", "phase", "outcome", "error");
    assertThat(meters.get("taskbell.worker.attempt").tag("type", "timed").timers()).hasSize(2);
    assertThat(meters.get("taskbell.worker.lateness").tag("type", "timed").timer().count()).isOne();
    assertThat(meters.get("taskbell.worker.slots").gauge().value()).isEqualTo(16);
    assertThat(meters.get("taskbell.worker.connected").gauge().value()).isOne();
    Server.until(() -> meters.get("taskbell.worker.busy.slots").gauge().value() == 0);
  }

  @Test
  void theActuatorKnowsTheHealthIndicator() {
    Object registry = Shop.app().getBean("healthContributorRegistry");
    Object indicator = ReflectionTestUtils.invokeMethod(registry, "getContributor", "taskbell");
    assertThat(indicator).isNotNull();
    Server.until(() -> Apps.health(Shop.app()).startsWith("UP"));
  }
}
