package taskbell.spring;

import java.util.Map;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.ImportSelector;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.Environment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.type.AnnotationMetadata;
import org.springframework.util.ClassUtils;
import taskbell.JsonCodec;
import taskbell.TaskClient;
import taskbell.test.InMemoryTasks;

/** Applies {@link AutoConfigureTaskbellTest}. */
final class TestKitSelector implements ImportSelector {
  static final String TASKS_BEAN = "taskbellInMemoryTasks";

  static class Runner {
    @Bean
    TaskHandlerRunner taskbellHandlerRunner(TaskHandlers handlers, JsonCodec codec) {
      return new TaskHandlerRunner(handlers, codec);
    }
  }

  static class InMemory {
    @Bean(TASKS_BEAN)
    InMemoryTasks tasks(TaskHandlers handlers, JsonCodec codec) {
      return new InMemoryTasks(
          TaskClient.builder().servers().codec(codec).types(handlers::typeOf).build());
    }
  }

  private final ConfigurableEnvironment environment;

  TestKitSelector(Environment environment) {
    this.environment = (ConfigurableEnvironment) environment;
  }

  @Override
  public String[] selectImports(AnnotationMetadata test) {
    if (!ClassUtils.isPresent("taskbell.test.TestRun", getClass().getClassLoader())) {
      throw new IllegalStateException(
          "@AutoConfigureTaskbellTest needs the dependency io.taskbell:taskbell-test");
    }
    // The app's own properties may name real servers, which a test must not reach.
    Map<String, Object> noServer =
        Map.of(
            "taskbell.worker.enabled", false, "taskbell.servers", "", "TASKBELL_GATEWAY_URL", "");
    environment.getPropertySources().addFirst(new MapPropertySource("taskbellTest", noServer));
    var annotation = test.getAnnotations().get(AutoConfigureTaskbellTest.class);
    return annotation.getBoolean("inMemoryTasks")
        ? new String[] {Runner.class.getName(), InMemory.class.getName()}
        : new String[] {Runner.class.getName()};
  }
}
