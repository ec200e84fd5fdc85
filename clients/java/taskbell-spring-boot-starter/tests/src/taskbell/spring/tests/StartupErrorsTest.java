package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.contentOf;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.boot.LazyInitializationBeanFactoryPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.core.io.UrlResource;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.scheduling.annotation.Async;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import taskbell.Run;
import taskbell.ShardResult;
import taskbell.spring.AfterRound;
import taskbell.spring.TaskHandler;
import taskbell.spring.TaskbellAutoConfiguration;

/** Mistakes stop the start-up, even of a lazy app, with a message that says where they are. */
class StartupErrorsTest {
  private final ApplicationContextRunner runner =
      new ApplicationContextRunner()
          .withConfiguration(AutoConfigurations.of(TaskbellAutoConfiguration.class))
          .withInitializer(
              app ->
                  app.addBeanFactoryPostProcessor(new LazyInitializationBeanFactoryPostProcessor()))
          .withBean("shop", DataSource.class, DriverManagerDataSource::new)
          .withPropertyValues(
              "taskbell.servers=ws://127.0.0.1:1",
              "taskbell.app=shop",
              "taskbell.token=" + Server.TOKEN);

  @EnableTransactionManagement
  static class Proxies {}

  static class NoType {
    @TaskHandler
    void run(String data) {}
  }

  static class TwoData {
    @TaskHandler("a")
    void run(String one, Run run, int two) {}
  }

  static class ResultsInAShard {
    @TaskHandler("a")
    void run(List<ShardResult> results) {}
  }

  static class Static {
    @TaskHandler("a")
    static void run() {}
  }

  static class ReturnsAFuture {
    @TaskHandler("a")
    CompletableFuture<Void> run() {
      return null;
    }
  }

  static class Asynchronous {
    @Async
    @TaskHandler("a")
    void run() {}
  }

  static class Final {
    @Transactional
    @TaskHandler("a")
    public final void run() {}
  }

  @Transactional
  static class Private {
    @TaskHandler("a")
    private void run() {}
  }

  static class NotInTheInterface implements Comparable<String> {
    @Transactional
    @TaskHandler("a")
    public void run() {}

    @Override
    public int compareTo(String other) {
      return 0;
    }
  }

  static class Twice {
    @TaskHandler("a")
    void run() {}

    @TaskHandler(" A")
    void again() {}
  }

  static class OnlyAStep {
    @AfterRound("a")
    void run() {}
  }

  static class ShardsWithoutCron {
    @TaskHandler(value = "a", shards = 2)
    void run() {}
  }

  static class Unfilled {
    @TaskHandler("${missing}")
    void run() {}
  }

  static class Configurable {
    @Transactional
    @TaskHandler(
        value = "${type:a}",
        cron = "${cron:@daily}",
        zone = "${zone:}",
        timeout = "${timeout:}",
        backoff = "${backoff:}",
        shardsString = "${shards:}",
        options = "${option:misfire=skip}")
    void run() {}
  }

  static Stream<Arguments> badMethods() {
    return Stream.of(
        Arguments.of(NoType.class, "name a type"),
        Arguments.of(TwoData.class, "[String, Run, int]"),
        Arguments.of(ResultsInAShard.class, "only @AfterRound"),
        Arguments.of(Static.class, "static"),
        Arguments.of(ReturnsAFuture.class, "asynchronous"),
        Arguments.of(Asynchronous.class, "asynchronous"),
        Arguments.of(Final.class, "final"),
        Arguments.of(Private.class, "visibility"),
        Arguments.of(NotInTheInterface.class, "interface"),
        Arguments.of(Twice.class, "Twice.again()"),
        Arguments.of(OnlyAStep.class, "no @TaskHandler has the type a"),
        Arguments.of(ShardsWithoutCron.class, "need a cron"),
        Arguments.of(Unfilled.class, "missing"));
  }

  @ParameterizedTest
  @MethodSource("badMethods")
  void aBadMethodIsNamed(Class<?> bean, String cause) {
    assertFails(with(bean), bean.getSimpleName() + ".run() of the bean 'orders'", cause);
  }

  @ParameterizedTest
  @CsvSource({
    "cron=0 3 * * *,6 fields",
    "cron=0 0 0 L-31 * *,L-31",
    "zone=Mars/Olympus,Mars/Olympus",
    "timeout=soon,soon",
    "timeout=-1s,timeout must be",
    "'backoff=15s, soon',backoff: 'soon'",
    "'backoff=15s,,1m',backoff: ''",
    "'backoff=15s, -1s',backoff must be",
    "option=backoff=[],1 to 100",
    "shards=many,shards must be",
    "option=misfire,key=value",
    "option=misfires=skip,misfires"
  })
  void aBadAttributeIsNamed(String property, String cause) {
    assertFails(with(Configurable.class).withPropertyValues(property), "Configurable.run()", cause);
  }

  @ParameterizedTest
  @CsvSource({
    "taskbell.servers=,set taskbell.servers",
    "taskbell.servers=localhost:8420,ws://",
    "taskbell.app=,set taskbell.app",
    "taskbell.token=,taskbell.token-file",
    "taskbell.token-file=token,either",
    "taskbell.slots=0,taskbell.slots",
    "taskbell.shutdown-grace=-1s,taskbell.shutdown-grace"
  })
  void aBadPropertyIsNamed(String property, String cause) {
    assertFails(with(Configurable.class).withPropertyValues(property), cause);
  }

  @Test
  void aTransactionalHandlerNeedsAProxy() {
    assertFails(runner.withBean(Configurable.class), "Configurable.run()", "no proxy");
  }

  @Test
  void severalDataSourcesNeedAChoice() {
    var two = runner.withBean("reports", DataSource.class, DriverManagerDataSource::new);
    assertFails(two, "@TaskbellDataSource", "shop", "reports");
  }

  @Test
  void aDisabledWorkerNeedsNoServer() {
    with(Configurable.class)
        .withPropertyValues("taskbell.worker.enabled=false", "taskbell.servers=")
        .run(app -> assertThat(app).hasNotFailed());
  }

  @Test
  void theIdeKnowsTheProperties() {
    String path = "/META-INF/spring-configuration-metadata.json";
    var source = TaskHandler.class.getProtectionDomain().getCodeSource().getLocation();
    String root = source.getPath().endsWith(".jar") ? "jar:" + source + "!" : source.toString();
    assertThat(contentOf(UrlResource.from(root + path).getURL()))
        .contains("\"taskbell.token-file\"", "\"taskbell.worker.enabled\"", "tried in order");
  }

  private ApplicationContextRunner with(Class<?> bean) {
    return runner.withUserConfiguration(Proxies.class).withBean("orders", bean);
  }

  private static void assertFails(ApplicationContextRunner app, String... texts) {
    app.run(context -> assertThat(context).getFailure().hasMessageContainingAll(texts));
  }
}
