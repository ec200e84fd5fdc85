package taskbell.spring;

import java.util.Arrays;
import java.util.function.Supplier;
import org.springframework.boot.logging.LogLevel;
import taskbell.Run;
import taskbell.spi.AttemptInterceptor;
import taskbell.spi.Outcome;

/** Copies what a handler's thread logs to its run's output, which the console shows. */
abstract class ConsoleOutput implements AttemptInterceptor, AutoCloseable {
  /** The worker's own logger. It writes a handler's exception to the output itself. */
  private static final String WORKER_LOGGER = "taskbell";

  private static final int MAX_CAUSES = 5;
  private static final int MAX_FRAMES = 3;

  /** Not {@link Run#current}, so that two contexts in one JVM do not both copy a line. */
  private final ThreadLocal<Run> currentRun = new ThreadLocal<>();

  private final LogLevel minLevel;

  ConsoleOutput(LogLevel minLevel) {
    this.minLevel = minLevel;
  }

  /** Adds the appender if it is missing, as it is after the logging system was reconfigured. */
  abstract void attach();

  @Override
  public abstract void close();

  @Override
  public final void intercept(Run run, Supplier<Outcome> attempt) {
    if (minLevel != LogLevel.OFF) {
      attach();
    }
    currentRun.set(run);
    try {
      attempt.get();
    } finally {
      currentRun.remove();
    }
  }

  /** Whether this thread is a handler's. Check it first, since every thread's lines arrive. */
  final boolean isCapturing() {
    return currentRun.get() != null;
  }

  final void copy(LogLevel level, String logger, String message, Throwable error) {
    if (level.compareTo(minLevel) < 0 || logger.equals(WORKER_LOGGER)) {
      return;
    }

    String shortName = logger.substring(logger.lastIndexOf('.') + 1);
    currentRun.get().log(level + " " + shortName + ": " + message + summary(error));
  }

  /** One whole stack trace of Spring's would fill the history's {@code output} column. */
  private static String summary(Throwable error) {
    var text = new StringBuilder();
    Throwable cause = error;
    for (int depth = 0; cause != null && depth < MAX_CAUSES; depth++, cause = cause.getCause()) {
      text.append(depth == 0 ? "\n" : "\nCaused by: ").append(cause);
      Arrays.stream(cause.getStackTrace())
          .limit(MAX_FRAMES)
          .forEach(frame -> text.append("\n\tat ").append(frame));
    }
    return text.toString();
  }
}
