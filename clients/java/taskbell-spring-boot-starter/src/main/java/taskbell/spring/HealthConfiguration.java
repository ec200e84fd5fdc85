package taskbell.spring;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import taskbell.WorkerState;

/** The health indicator {@code taskbell}. Spring Boot 4 moved its interface to another package. */
@Configuration(proxyBeanMethods = false)
class HealthConfiguration {
  private record Report(String status, Map<String, Object> details) {
    static Report of(TaskbellWorker worker) {
      WorkerState state = worker.state().orElse(null);
      if (state == null) {
        return new Report("UNKNOWN", Map.of("worker", "not started"));
      }
      var details = new LinkedHashMap<String, Object>();
      details.put("slots", state.slots());
      details.put("running", state.running());
      if (worker.fatalError().isPresent()) {
        details.put("worker", "failed");
        details.put("error", String.valueOf(worker.fatalError().get().getMessage()));
        return new Report("DOWN", details);
      }
      if (state.stopped()) {
        details.put("worker", "stopped");
        return new Report("OUT_OF_SERVICE", details);
      }
      details.put("worker", state.connected() ? "connected" : "connecting");
      if (!state.connected()) {
        details.put("error", Objects.requireNonNullElse(state.lastError(), "no answer yet"));
      }
      return new Report(state.connected() ? "UP" : "DOWN", details);
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
  @ConditionalOnEnabledHealthIndicator("taskbell")
  static class Boot4 {
    @Bean
    @ConditionalOnMissingBean(name = "taskbellHealthIndicator")
    HealthIndicator taskbellHealthIndicator(TaskbellWorker worker) {
      return () -> {
        Report report = Report.of(worker);
        return Health.status(report.status()).withDetails(report.details()).build();
      };
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
  @org.springframework.boot.actuate.autoconfigure.health.ConditionalOnEnabledHealthIndicator(
      "taskbell")
  static class Boot3 {
    @Bean
    @ConditionalOnMissingBean(name = "taskbellHealthIndicator")
    org.springframework.boot.actuate.health.HealthIndicator taskbellHealthIndicator(
        TaskbellWorker worker) {
      return () -> {
        Report report = Report.of(worker);
        return org.springframework.boot.actuate.health.Health.status(report.status())
            .withDetails(report.details())
            .build();
      };
    }
  }
}
