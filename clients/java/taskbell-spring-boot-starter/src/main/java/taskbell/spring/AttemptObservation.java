package taskbell.spring;

import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.observation.transport.Kind;
import io.micrometer.observation.transport.ReceiverContext;
import java.util.function.Supplier;
import taskbell.Run;
import taskbell.spi.AttemptInterceptor;
import taskbell.spi.Outcome;

/** Observes each attempt, which gives it a timer and a span. */
record AttemptObservation(ObservationRegistry registry) implements AttemptInterceptor {
  @Override
  public void intercept(Run run, Supplier<Outcome> attempt) {
    Observation observation =
        Observation.createNotStarted("taskbell.worker.attempt", () -> contextOf(run), registry)
            .contextualName(run.type())
            .lowCardinalityKeyValue("type", run.type())
            .lowCardinalityKeyValue("phase", run.phase().orElse("none"))
            .highCardinalityKeyValue("task", run.taskId())
            .highCardinalityKeyValue("round", Long.toString(run.round()))
            .highCardinalityKeyValue("shard", Integer.toString(run.shard().index()))
            .highCardinalityKeyValue("attempt", Integer.toString(run.attempt()))
            .start();
    try {
      Outcome outcome = observation.scoped(attempt);
      observation.lowCardinalityKeyValue("outcome", outcome.name());
      if (outcome.name().equals("failed") || outcome.name().equals("gave_up")) {
        observation.error(outcome.error());
      }
    } finally {
      observation.stop();
    }
  }

  private static ReceiverContext<Run> contextOf(Run run) {
    var context = new ReceiverContext<>(AttemptObservation::header, Kind.CONSUMER);
    context.setCarrier(run);
    context.setRemoteServiceName("taskbell");
    return context;
  }

  private static String header(Run run, String name) {
    if (name.equals("traceparent")) {
      return run.traceparent().orElse(null);
    }
    return name.equals("tracestate")
            && run.context() instanceof JsonObject context
            && context.get(name) instanceof JsonPrimitive state
        ? state.getAsString()
        : null;
  }
}
