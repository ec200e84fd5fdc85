package taskbell.spring;

import java.util.UUID;
import org.apache.logging.log4j.LogManager;
import org.apache.logging.log4j.core.Appender;
import org.apache.logging.log4j.core.LogEvent;
import org.apache.logging.log4j.core.LoggerContext;
import org.apache.logging.log4j.core.appender.AbstractAppender;
import org.apache.logging.log4j.core.config.LoggerConfig;
import org.apache.logging.log4j.core.config.Property;
import org.apache.logging.log4j.spi.StandardLevel;
import org.springframework.boot.logging.LogLevel;

/** {@link ConsoleOutput} for Log4j 2. It does nothing if Log4j's API writes to another library. */
final class Log4jOutput extends ConsoleOutput {
  /** Log4j knows appenders by name, and each context in the JVM has its own. */
  private final String name = "taskbell-" + UUID.randomUUID();

  private final Appender appender =
      new AbstractAppender(name, null, null, true, Property.EMPTY_ARRAY) {
        @Override
        public void append(LogEvent event) {
          if (isCapturing()) {
            StandardLevel level = event.getLevel().getStandardLevel();
            copy(
                level == StandardLevel.ALL ? LogLevel.TRACE : LogLevel.valueOf(level.name()),
                event.getLoggerName(),
                event.getMessage().getFormattedMessage(),
                event.getThrown());
          }
        }
      };

  Log4jOutput(LogLevel minLevel) {
    super(minLevel);
  }

  @Override
  synchronized void attach() {
    LoggerConfig root = root();
    if (root != null && !root.getAppenders().containsKey(name)) {
      appender.start();
      root.addAppender(appender, null, null);
    }
  }

  @Override
  public synchronized void close() {
    LoggerConfig root = root();
    if (root != null) {
      root.removeAppender(name);
    }
  }

  private static LoggerConfig root() {
    return LogManager.getContext(false) instanceof LoggerContext context
        ? context.getConfiguration().getRootLogger()
        : null;
  }
}
