package taskbell.spring;

import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.classic.spi.ThrowableProxy;
import ch.qos.logback.core.Appender;
import ch.qos.logback.core.UnsynchronizedAppenderBase;
import org.slf4j.LoggerFactory;
import org.springframework.boot.logging.LogLevel;

/** {@link ConsoleOutput} for Logback. It does nothing if SLF4J writes to another library. */
final class LogbackOutput extends ConsoleOutput {
  private final Appender<ILoggingEvent> appender =
      new UnsynchronizedAppenderBase<>() {
        @Override
        protected void append(ILoggingEvent event) {
          if (isCapturing()) {
            copy(
                LogLevel.valueOf(event.getLevel().toString()),
                event.getLoggerName(),
                event.getFormattedMessage(),
                event.getThrowableProxy() instanceof ThrowableProxy proxy
                    ? proxy.getThrowable()
                    : null);
          }
        }
      };

  LogbackOutput(LogLevel minLevel) {
    super(minLevel);
  }

  @Override
  synchronized void attach() {
    if (root() instanceof Logger root && !root.isAttached(appender)) {
      appender.setContext(root.getLoggerContext());
      appender.setName("taskbell");
      appender.start();
      root.addAppender(appender);
    }
  }

  @Override
  public synchronized void close() {
    if (root() instanceof Logger root) {
      root.detachAppender(appender);
    }
  }

  private static org.slf4j.Logger root() {
    return LoggerFactory.getLogger(org.slf4j.Logger.ROOT_LOGGER_NAME);
  }
}
