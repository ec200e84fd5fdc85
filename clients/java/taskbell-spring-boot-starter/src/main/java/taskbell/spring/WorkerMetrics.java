package taskbell.spring;

import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import java.util.function.Supplier;
import taskbell.Run;
import taskbell.WorkerState;
import taskbell.spi.AttemptInterceptor;
import taskbell.spi.Outcome;

/** The worker's gauges, and how late its runs start. */
final class WorkerMetrics implements MeterBinder, AttemptInterceptor {
  private final Supplier<TaskbellWorker> worker;
  private final List<MeterRegistry> registries = new CopyOnWriteArrayList<>();

  WorkerMetrics(Supplier<TaskbellWorker> worker) {
    this.worker = worker;
  }

  @Override
  public void bindTo(MeterRegistry registry) {
    registries.add(registry);
    gauge(registry, "slots", "Runs that the worker can execute at once", WorkerState::slots);
    gauge(registry, "busy.slots", "Runs that the worker is executing", WorkerState::running);
    gauge(registry, "connected", "1 while it has a session", state -> state.connected() ? 1 : 0);
  }

  @Override
  public void intercept(Run run, Supplier<Outcome> attempt) {
    if (run.attempt() == 1 && run.phase().isEmpty() && run.origin().equals("schedule")) {
      Duration late = Duration.between(run.scheduledAt(), Instant.now());
      for (MeterRegistry registry : registries) {
        Timer.builder("taskbell.worker.lateness")
            .description("From the planned time to a scheduled run's first attempt")
            .tag("type", run.type())
            .register(registry)
            .record(late.isNegative() ? Duration.ZERO : late);
      }
    }
    attempt.get();
  }

  /** With no worker, a gauge has no value, so that it sets off no alert. */
  private void gauge(
      MeterRegistry registry, String name, String text, Function<WorkerState, Number> value) {
    Gauge.builder("taskbell.worker." + name, () -> worker.get().state().map(value).orElse(null))
        .description(text)
        .register(registry);
  }
}
