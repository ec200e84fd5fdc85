package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;

import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.SQLException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Scope;
import org.springframework.context.annotation.ScopedProxyMode;
import org.springframework.core.env.StandardEnvironment;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.annotation.Transactional;
import taskbell.Run;
import taskbell.spring.TaskHandler;
import taskbell.spring.TaskbellWorker;

/** How apps of different kinds start and stop. */
class LifecycleIT {
  private final Server server = Server.get();

  static class Idle {
    @TaskHandler("idle")
    void handle() {}
  }

  static class Runner {
    @Bean
    ApplicationRunner runner(TaskbellWorker worker) {
      return arguments -> assertThat(worker.state()).isEmpty();
    }
  }

  static class Gate {
    final CountDownLatch started = new CountDownLatch(1);
    final CountDownLatch open = new CountDownLatch(1);
  }

  static class Slow {
    @Autowired JdbcTemplate jdbc;
    @Autowired Gate gate;

    @TaskHandler("${slow.type}")
    @Transactional
    void handle(Run run) throws InterruptedException {
      Apps.write(jdbc, run);
      gate.started.countDown();
      gate.open.await();
    }
  }

  interface Service {
    void handle(Run run);
  }

  /** It deletes its task first, so it leaves no effect only if its transaction is marked. */
  static class BehindJdkProxy implements Service {
    @Autowired JdbcTemplate jdbc;

    @Override
    @TaskHandler("${marked.type}")
    @Transactional
    public void handle(Run run) {
      Apps.write(jdbc, run);
      if (run.taskId().endsWith("-deleted")) {
        Server.get().jdbc.update("DELETE FROM Task WHERE id = ?", run.taskId());
      }
    }
  }

  @Scope(value = "prototype", proxyMode = ScopedProxyMode.TARGET_CLASS)
  static class Scoped extends BehindJdkProxy {}

  static class Circular extends BehindJdkProxy {
    @Autowired Service self;
  }

  static class WithSteps extends BehindJdkProxy {
    @Override
    @TaskHandler("${marked.type}")
    @Transactional
    public void handle(Run run) {
      run.step("first", key -> {});
      run.stepOnce("second", key -> super.handle(run));
    }
  }

  static class Checked {
    @Autowired JdbcTemplate jdbc;

    @TaskHandler(value = "checked", maxAttempts = 1)
    @Transactional
    void handle(Run run) throws IOException {
      Apps.write(jdbc, run);
      throw new IOException("checked");
    }
  }

  static class ReleasingJpa {
    @Bean
    LocalContainerEntityManagerFactoryBean entityManagerFactory(DataSource dataSource) {
      var factory = new LocalContainerEntityManagerFactoryBean();
      factory.setDataSource(dataSource);
      factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
      factory.setPackagesToScan("none");
      factory.setJpaPropertyMap(
          Map.of(
              "hibernate.connection.handling_mode",
              "DELAYED_ACQUISITION_AND_RELEASE_AFTER_TRANSACTION"));
      return factory;
    }

    @Bean
    @Primary
    JpaTransactionManager jpa() {
      return new JpaTransactionManager();
    }
  }

  @ParameterizedTest
  @ValueSource(classes = {BehindJdkProxy.class, Scoped.class, Circular.class})
  void marksBehindEveryKindOfProxyInALazyApp(Class<?> handler) throws SQLException {
    assertMarks(handler.getSimpleName().toLowerCase(), Apps.Jdbc.class, handler);
  }

  @Test
  void leavesNoLockWhenHibernateReleasesItsConnectionAtTheCommit() throws SQLException {
    assertMarks("releasing", Apps.Jdbc.class, ReleasingJpa.class, BehindJdkProxy.class);
  }

  @Test
  void stepsFollowHibernateToItsNextConnection() throws SQLException {
    assertMarks("releasing-steps", Apps.Jdbc.class, ReleasingJpa.class, WithSteps.class);
  }

  @Test
  void rollsBackEvenIfTheManagerAnnouncesNoTransactions() {
    try (var app = Apps.connected(Apps.Jdbc.class, Checked.class).run()) {
      app.getBean(JdbcTransactionManager.class).setTransactionExecutionListeners(List.of());
      server.insert("checked");
      assertThat(server.firstAttempt("checked").outcome()).isEqualTo("failed");
      assertThat(server.effects("checked")).isZero();
    }
  }

  @Test
  void startsAfterTheRunnersAndAgainAfterAStop() {
    try (var app = Apps.connected(Idle.class, Runner.class).run()) {
      Server.until(() -> Apps.health(app).startsWith("UP"));
      app.stop();
      assertThat(Apps.health(app)).startsWith("OUT_OF_SERVICE");
      app.start();
      server.insert("idle");
      assertThat(server.firstAttempt("idle").outcome()).isEqualTo("succeeded");
    }
  }

  @Test
  void drainsBeforeThePoolClosesWhateverThePhasesTimeout() throws Exception {
    var app =
        Apps.connected(Apps.Jdbc.class, Gate.class, Slow.class)
            .run(
                "--slow.type=drained",
                "--taskbell.shutdown-grace=1m",
                "--spring.lifecycle.timeout-per-shutdown-phase=1ms");
    Gate gate = app.getBean(Gate.class);
    server.insert("drained");
    assertThat(gate.started.await(1, TimeUnit.MINUTES)).isTrue();
    var closed = CompletableFuture.runAsync(app::close);
    assertThat(closed.copy()).failsWithin(500, TimeUnit.MILLISECONDS);
    gate.open.countDown();
    closed.get(1, TimeUnit.MINUTES);
    assertThat(server.firstAttempt("drained").outcome()).isEqualTo("succeeded");
    assertThat(server.effects("drained")).isOne();
  }

  @Test
  void theGracePeriodDefaultsToThePhasesTimeout() throws Exception {
    var app =
        Apps.connected(Apps.Jdbc.class, Gate.class, Slow.class)
            .run("--slow.type=cut-short", "--spring.lifecycle.timeout-per-shutdown-phase=100ms");
    server.insert("cut-short");
    assertThat(app.getBean(Gate.class).started.await(1, TimeUnit.MINUTES)).isTrue();
    CompletableFuture.runAsync(app::close).get(20, TimeUnit.SECONDS);
    assertThat(server.firstAttempt("cut-short").outcome()).isEqualTo("interrupted");
    assertThat(server.effects("cut-short")).isZero();
  }

  @Test
  @ExtendWith(OutputCaptureExtension.class)
  void aRefusedTokenIsLoggedAndUnhealthy(CapturedOutput output) {
    try (var app = Apps.connected(Idle.class).run("--taskbell.token=not-the-right-token")) {
      Server.until(() -> output.getAll().contains("No @TaskHandler runs"));
      assertThat(Apps.health(app)).startsWith("DOWN").contains("worker=failed", "token");
      assertThat(output.getAll() + Apps.health(app)).doesNotContain("not-the-right-token");
    }
  }

  @Test
  void theAppStartsWhileTheServerIsDown() {
    String nowhere = "--taskbell.servers=ws://127.0.0.1:" + Server.freePort();
    try (var app = Apps.connected(Idle.class).run(nowhere)) {
      assertThat(Apps.health(app)).startsWith("DOWN").contains("worker=connecting");
    }
  }

  @Test
  void theGatewaysVariablesWinOverTheApiToken(@TempDir Path folder) throws IOException {
    Path file = Files.writeString(folder.resolve("token"), Server.TOKEN);
    var environment = new StandardEnvironment();
    String name = StandardEnvironment.SYSTEM_ENVIRONMENT_PROPERTY_SOURCE_NAME;
    Map<String, Object> variables =
        Map.of(
            "TASKBELL_GATEWAY_URL",
            server.url,
            "TASKBELL_APP",
            "shop",
            "TASKBELL_GATEWAY_TOKEN_FILE",
            file.toString(),
            "TASKBELL_TOKEN",
            "the-command-lines-api-token");
    environment
        .getPropertySources()
        .replace(name, new SystemEnvironmentPropertySource(name, variables));
    try (var app = Apps.minimal(Idle.class).environment(environment).run()) {
      Server.until(() -> Apps.health(app).startsWith("UP"));
    }
  }

  private void assertMarks(String type, Class<?>... sources) throws SQLException {
    var builder = Apps.connected(sources).lazyInitialization(true).allowCircularReferences(true);
    try (var app = builder.run("--marked.type=" + type)) {
      server.insert(type);
      assertThat(server.firstAttempt(type).outcome()).isEqualTo("succeeded");
      assertThat(server.effects(type)).isOne();
      Apps.assertNoNamedLocks(app.getBean(HikariDataSource.class));

      server.jdbc.update("INSERT INTO Task (id, type) VALUES (?, ?)", type + "-deleted", type);
      assertThat(server.firstAttempt(type + "-deleted").outcome()).isEqualTo("cancelled");
      assertThat(server.effects(type + "-deleted")).isZero();
      Apps.assertNoNamedLocks(app.getBean(HikariDataSource.class));
    }
  }
}
