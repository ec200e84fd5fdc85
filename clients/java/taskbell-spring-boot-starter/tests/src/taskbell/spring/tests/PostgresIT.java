package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import jakarta.persistence.EntityManager;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import taskbell.Run;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;

/** Spring's transactions on PostgreSQL, where a failed statement aborts them. */
class PostgresIT {
  private final Server server = Server.get();
  private final Tasks tasks = Shop.bean(Tasks.class);

  static class Handlers {
    @Autowired JdbcTemplate jdbc;
    @Autowired EntityManager entities;

    @TaskHandler(value = "pg.jpa", maxAttempts = 2, backoff = "10ms")
    @Transactional
    public void inJpa(String script, Run run) {
      entities.persist(new Shop.Effect(run.taskId()));
      follow(script, run);
    }

    @TaskHandler(value = "pg.jdbc", maxAttempts = 2, backoff = "10ms")
    @Transactional("jdbcManager")
    public void inJdbc(String script, Run run) {
      Apps.write(jdbc, run);
      follow(script, run);
    }

    @TaskHandler(value = "pg.repeatable", maxAttempts = 1)
    @Transactional(isolation = Isolation.REPEATABLE_READ)
    public void repeatable(Run run) {
      Apps.write(jdbc, run);
      Server.get().jdbc.update("UPDATE TaskRun SET wakeAt = wakeAt WHERE taskId = ?", run.taskId());
    }

    private void follow(String script, Run run) {
      if (run.attempt() > 1) {
        return;
      }
      switch (script) {
        case "swallow" -> swallowAnError();
        case "swallow-before-step" -> {
          swallowAnError();
          assertThatThrownBy(() -> run.step("next", key -> {}));
        }
        case "swallow-after-mark" ->
            TransactionSynchronizationManager.registerSynchronization(
                new TransactionSynchronization() {
                  @Override
                  public void beforeCompletion() {
                    swallowAnError();
                  }
                });
        default -> {
          assertThatThrownBy(() -> run.step("fails", key -> jdbc.execute("SELECT missing")))
              .isInstanceOf(DataAccessException.class);
          run.step("next", key -> Apps.write(jdbc, run));
        }
      }
    }

    private void swallowAnError() {
      assertThatThrownBy(() -> jdbc.execute("SELECT missing"));
    }
  }

  @ParameterizedTest
  @CsvSource({
    "jdbc,swallow,failed,has aborted the transaction",
    "jpa,swallow,failed,aborted",
    "jdbc,swallow-before-step,failed,rolled back the writes before it",
    "jpa,swallow-before-step,failed,rolled back the writes before it",
    "jdbc,swallow-after-mark,lost,",
    "jpa,swallow-after-mark,lost,"
  })
  void anAbortedTransactionIsRetried(String manager, String script, String outcome, String error) {
    String id = tasks.schedule("pg." + manager, script).save().id();
    var attempts = server.attempts(id, 2);
    assertThat(attempts).map(Server.Attempt::outcome).containsExactly(outcome, "succeeded");
    assertThat(server.effects(id)).isOne();
    if (error != null) {
      assertThat(attempts.get(0).output()).contains(error);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"jpa", "jdbc"})
  void aStepWhoseStatementFailsLeavesTheTransactionUsable(String manager) {
    String id = tasks.schedule("pg." + manager, "failing-step").save().id();
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("succeeded");
    assertThat(server.effects(id)).isEqualTo(2);
  }

  @Test
  void aMarkThatRepeatableReadRefusesNamesTheRemedy() {
    server.insert("pg.repeatable");
    assertThat(server.firstAttempt("pg.repeatable").error()).contains("use READ COMMITTED");
    assertThat(server.effects("pg.repeatable")).isZero();
  }

  @Test
  void anIdThatWasTakenAfterTheSnapshotLeavesTheTransactionUsable() {
    var template = new TransactionTemplate(Shop.bean(PlatformTransactionManager.class));
    template.setIsolationLevel(TransactionDefinition.ISOLATION_SERIALIZABLE);
    template.executeWithoutResult(
        status -> {
          Shop.bean(EntityManager.class).persist(new Shop.Effect("pg.taken"));
          Shop.bean(EntityManager.class).flush();
          server.insert("pg.taken");
          assertThat(tasks.schedule("nobody", null).id("pg.taken").save().created()).isFalse();
        });
    assertThat(server.effects("pg.taken")).isOne();
  }
}
