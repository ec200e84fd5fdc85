package taskbell.spring;

import io.micrometer.observation.ObservationRegistry;
import io.micrometer.tracing.TraceContext;
import io.micrometer.tracing.Tracer;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.annotation.Order;
import org.springframework.util.function.SingletonSupplier;
import taskbell.spi.AttemptInterceptor;

/** Metrics, traces and logs, each if the app has the library. */
@Configuration(proxyBeanMethods = false)
class ObservabilityConfiguration {
  @Bean
  @Order(0)
  AttemptInterceptor taskbellObservation(ObjectProvider<ObservationRegistry> registry) {
    return new AttemptObservation(registry.getIfUnique(() -> ObservationRegistry.NOOP));
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "io.micrometer.core.instrument.MeterRegistry")
  static class Metrics {
    @Bean
    WorkerMetrics taskbellMetrics(ObjectProvider<TaskbellWorker> worker) {
      return new WorkerMetrics(SingletonSupplier.of(worker::getObject));
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "io.micrometer.tracing.Tracer")
  static class Tracing {
    @Bean
    CurrentTrace taskbellCurrentTrace(ObjectProvider<Tracer> tracers) {
      var tracer = SingletonSupplier.of(() -> tracers.getIfUnique(() -> Tracer.NOOP));
      return () -> traceparent(tracer.obtain().currentTraceContext().context());
    }

    /** The app's propagator is of no use here, since it may write only B3. */
    private static String traceparent(TraceContext span) {
      if (span == null || span.traceId().matches("0*")) {
        return null;
      }
      // Brave's trace ids may have only 64 bits.
      String traceId = "%32s".formatted(span.traceId()).replace(' ', '0');
      String flags = Boolean.TRUE.equals(span.sampled()) ? "01" : "00";
      return String.join("-", "00", traceId, span.spanId(), flags);
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.slf4j.MDC")
  static class Mdc {
    @Bean
    @Order(1)
    AttemptInterceptor taskbellMdc() {
      return new AttemptMdc();
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "ch.qos.logback.classic.LoggerContext")
  static class Logback {
    @Bean
    @Order(2)
    AttemptInterceptor taskbellLogback(TaskbellProperties properties) {
      return new LogbackOutput(properties.getConsoleLevel());
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.apache.logging.log4j.core.LoggerContext")
  static class Log4j {
    @Bean
    @Order(2)
    AttemptInterceptor taskbellLog4j(TaskbellProperties properties) {
      return new Log4jOutput(properties.getConsoleLevel());
    }
  }
}
