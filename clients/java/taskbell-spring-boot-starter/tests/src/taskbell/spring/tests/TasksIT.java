package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.awaitility.Awaitility.await;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.sun.net.httpserver.HttpServer;
import com.zaxxer.hikari.HikariDataSource;
import jakarta.persistence.EntityManager;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.time.LocalDate;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Primary;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import taskbell.Tasks;
import taskbell.spring.TaskbellDataSource;
import taskbell.spring.TaskbellWorker;

/** The {@link Tasks} bean. */
class TasksIT {
  private final Server server = Server.get();
  private final Tasks tasks = Shop.bean(Tasks.class);

  static class Marked {
    @Bean
    @Primary
    HikariDataSource other() {
      return Apps.pool(Server.get().otherJdbcUrl);
    }

    @Bean
    @TaskbellDataSource
    HikariDataSource withoutAutoCommit() {
      HikariDataSource pool = Apps.pool(Server.get().jdbcUrl);
      pool.setAutoCommit(false);
      return pool;
    }
  }

  static class WithPrimary {
    @Bean
    HikariDataSource other() {
      return Apps.pool(Server.get().otherJdbcUrl);
    }

    @Bean
    @Primary
    HikariDataSource main() {
      return Apps.pool(Server.get().jdbcUrl);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"transactionManager", "jdbcManager"})
  void commitsAndRollsBackWithTheTransaction(String manager) {
    in(
        manager,
        status -> {
          save(tasks, manager + "-kept");
          assertThat(server.hasTask(manager + "-kept")).isFalse();
        });
    in(
        manager,
        status -> {
          save(tasks, manager + "-undone");
          tasks.delete(manager + "-kept");
          status.setRollbackOnly();
        });
    assertThat(server.hasTask(manager + "-kept")).isTrue();
    assertThat(server.hasTask(manager + "-undone")).isFalse();
  }

  @Test
  void aTakenIdOrABadArgumentLeavesTheTransactionUsable() {
    assertThat(save(tasks, "taken")).isTrue();
    in(
        "transactionManager",
        status -> {
          Shop.bean(EntityManager.class).persist(new Shop.Effect("taken"));
          assertThat(save(tasks, "taken")).isFalse();
          assertThatIllegalArgumentException().isThrownBy(() -> save(tasks, " "));
          save(tasks, "after-taken");
        });
    assertThat(server.effects("taken")).isOne();
    assertThat(server.hasTask("after-taken")).isTrue();
  }

  @Test
  void refusesATransactionThatItCannotJoin() {
    in(
        "otherManager",
        status -> {
          Shop.bean(JdbcTemplate.class).execute("SELECT 1");
          assertThatIllegalStateException()
              .isThrownBy(() -> save(tasks, "refused"))
              .withMessageContaining("not on the DataSource");
        });
    TransactionTemplate readOnly = template("transactionManager");
    readOnly.setReadOnly(true);
    assertThatIllegalStateException()
        .isThrownBy(() -> readOnly.execute(status -> save(tasks, "refused")))
        .withMessageContaining("read-only");
    assertThat(server.hasTask("refused")).isFalse();
  }

  @Test
  void aListenerAfterTheCommitWritesOnAConnectionOfItsOwn() {
    var wasVisible = new AtomicInteger();
    var listener =
        new TransactionSynchronization() {
          @Override
          public void afterCompletion(int status) {
            save(tasks, "after-commit");
            wasVisible.set(server.hasTask("after-commit") ? 1 : 0);
          }
        };
    in(
        "jdbcManager",
        status -> TransactionSynchronizationManager.registerSynchronization(listener));
    assertThat(wasVisible).hasValue(1);
  }

  @Test
  void aFailedStatementIsADataAccessException() {
    in(
        "jdbcManager",
        status -> {
          var jdbc = Shop.bean(JdbcTemplate.class);
          jdbc.execute((Server.IS_POSTGRES ? "SET" : "START") + " TRANSACTION READ ONLY");
          assertThatExceptionOfType(DataAccessException.class).isThrownBy(() -> save(tasks, "x"));
        });
  }

  @ParameterizedTest
  @ValueSource(classes = {Marked.class, WithPrimary.class})
  void needsNoServerAndFindsItsDataSource(Class<?> dataSources) {
    try (var app = Apps.minimal(dataSources).run()) {
      save(app.getBean(Tasks.class), dataSources.getSimpleName());
      assertThat(server.hasTask(dataSources.getSimpleName())).isTrue();
      assertThat(app.getBean(TaskbellWorker.class).state()).isEmpty();
      assertThat(Apps.health(app)).startsWith("UNKNOWN");
    }
  }

  @Test
  void usesJacksonEvenIfTheAppHasNoMapper() {
    record Invoice(@JsonProperty("due_on") LocalDate due) {}
    try (var app = Apps.minimal(Apps.Jdbc.class).run()) {
      var draft =
          app.getBean(Tasks.class).schedule("nobody", new Invoice(LocalDate.of(2031, 1, 2)));
      assertThat(server.column("dataMap", draft.save().id()))
          .isEqualToIgnoringWhitespace("{\"due_on\": \"2031-01-02\"}");
    }
  }

  @Test
  void wakesTheServersOnlyAfterACommit() throws IOException {
    var wakeUps = new AtomicInteger();
    var gateway = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    gateway.createContext(
        "/gateway/v1/wake",
        exchange -> {
          wakeUps.incrementAndGet();
          exchange.sendResponseHeaders(204, -1);
          exchange.close();
        });
    gateway.start();
    String url = "http://127.0.0.1:" + gateway.getAddress().getPort();
    try (var app = Apps.connected(Apps.Jdbc.class).run("--taskbell.servers=" + url)) {
      Tasks waking = app.getBean(Tasks.class);
      var template = new TransactionTemplate(app.getBean(PlatformTransactionManager.class));
      template.executeWithoutResult(
          status -> {
            waking.schedule("nobody", null).save();
            status.setRollbackOnly();
          });
      template.executeWithoutResult(
          status -> {
            waking.schedule("nobody", null).save();
            await().during(Duration.ofMillis(500)).until(() -> wakeUps.get() == 0);
          });
      Server.until(() -> wakeUps.get() == 1);
      waking.schedule("nobody", null).save();
      Server.until(() -> wakeUps.get() == 2);
    } finally {
      gateway.stop(0);
    }
  }

  private static boolean save(Tasks tasks, String id) {
    return tasks.schedule("nobody", null).id(id).after(Duration.ofDays(1)).save().created();
  }

  private static TransactionTemplate template(String manager) {
    return new TransactionTemplate(Shop.app().getBean(manager, PlatformTransactionManager.class));
  }

  private static void in(String manager, Consumer<TransactionStatus> work) {
    template(manager).executeWithoutResult(work);
  }
}
