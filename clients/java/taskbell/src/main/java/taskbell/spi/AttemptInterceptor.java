package taskbell.spi;

import java.util.function.Supplier;
import taskbell.Run;

/**
 * Surrounds each attempt, also of a before-round or after-round handler, on the handler's thread.
 */
@FunctionalInterface
public interface AttemptInterceptor {
  /**
   * Must call {@code attempt} once. That runs the handler and never throws. It writes an unexpected
   * exception both to the run's output and to the logger {@code taskbell}. An interceptor that
   * throws before the call fails the attempt; one that throws after it is only logged.
   */
  void intercept(Run run, Supplier<Outcome> attempt);
}
