package taskbell.spring;

import java.util.Map;
import java.util.function.Supplier;
import org.slf4j.MDC;
import taskbell.Run;
import taskbell.spi.AttemptInterceptor;
import taskbell.spi.Outcome;

/** Puts the run in SLF4J's MDC while its handler runs. */
final class AttemptMdc implements AttemptInterceptor {
  @Override
  public void intercept(Run run, Supplier<Outcome> attempt) {
    Map<String, String> fields =
        Map.of(
            "taskId", run.taskId(),
            "taskType", run.type(),
            "taskRound", Long.toString(run.round()),
            "taskShard", Integer.toString(run.shard().index()),
            "taskAttempt", Integer.toString(run.attempt()));
    fields.forEach(MDC::put);
    try {
      attempt.get();
    } finally {
      fields.keySet().forEach(MDC::remove);
    }
  }
}
