package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_NESTED;
import static org.springframework.transaction.support.TransactionSynchronizationManager.getResourceMap;

import jakarta.persistence.EntityManager;
import java.io.IOException;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.UnexpectedRollbackException;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.event.TransactionalEventListener;
import org.springframework.transaction.support.TransactionTemplate;
import taskbell.Run;
import taskbell.Steps;
import taskbell.Suspended;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;
import taskbell.spring.TaskTransactions;

/** Steps in handlers with no transaction, with JPA's and with JDBC's. */
class StepsIT {
  private static final Duration LONG = Duration.ofSeconds(60);

  private final Server server = Server.get();
  private final Tasks tasks = Shop.bean(Tasks.class);

  record Plan(String library, String script) {}

  record Stepped(Run run) {}

  static class Handlers {
    @Autowired JdbcTemplate jdbc;
    @Autowired EntityManager entities;
    @Autowired Shop.Effects mapper;
    @Autowired PlatformTransactionManager jpaManager;
    @Autowired TaskTransactions transactions;
    @Autowired ApplicationEventPublisher events;

    @Autowired
    @Qualifier("jdbcManager")
    PlatformTransactionManager jdbcManager;

    @TaskHandler("steps.plain")
    public void plain(Plan plan, Run run) throws Exception {
      follow(plan, run);
    }

    @TaskHandler("steps.read-only")
    @Transactional(readOnly = true)
    public void readOnly(Plan plan, Run run) throws Exception {
      follow(plan, run);
    }

    @TaskHandler("steps.jpa")
    @Transactional
    public void inJpa(Plan plan, Run run) throws Exception {
      follow(plan, run);
    }

    @TaskHandler("steps.jdbc")
    @Transactional("jdbcManager")
    public void inJdbc(Plan plan, Run run) throws Exception {
      follow(plan, run);
    }

    @TransactionalEventListener
    public void afterCommit(Stepped event) {
      event.run().log("committed");
    }

    private void follow(Plan plan, Run run) throws Exception {
      Steps.Action<RuntimeException> write = key -> write(plan, run);
      switch (plan.script()) {
        case "flow" -> {
          run.step("first", write);
          run.stepOnce("once", write);
          String answer = run.waitForSignal("answer", String.class, LONG).orElseThrow();
          run.setResult(run.step("last", String.class, key -> write(plan, run) + answer));
        }
        case "between" -> {
          write(plan, run);
          run.checkpoint(run.attempt());
          run.step("first", key -> events.publishEvent(new Stepped(run)));
          write(plan, run);
          run.stepOnce("once", key -> {});
          write(plan, run);
          run.delay("pause", Duration.ofMillis(1));
          write(plan, run);
          run.waitForSignal("answer", String.class, LONG);
          write(plan, run);
          run.setResult("checkpoint " + run.lastCheckpoint(Integer.class).orElseThrow());
        }
        case "failing" -> fail(run, write);
        case "kept" -> {
          write(plan, run);
          events.publishEvent(new Stepped(run));
          Steps.Action<IOException> failing =
              key -> {
                write(plan, run);
                events.publishEvent(new Stepped(run));
                throw new IOException("checked");
              };
          assertThatThrownBy(() -> run.step("fails", failing)).isInstanceOf(IOException.class);
          write(plan, run);
        }
        case "marked" -> {
          write(plan, run);
          failAsRollbackOnly(run, write);
        }
        case "deleted" ->
            run.step(
                "first",
                key -> {
                  write(plan, run);
                  Server.get().jdbc.update("DELETE FROM Task WHERE id = ?", run.taskId());
                });
        case "swallow" -> {
          assertThatThrownBy(() -> run.delay("pause", LONG)).isInstanceOf(Suspended.class);
          write(plan, run);
        }
        case "call" -> run.withoutTransaction().step("call", key -> run.log(getResourceMap()));
        case "complete" -> run.step("first", key -> transactions.complete(run));
        default -> {
          var template = new TransactionTemplate(jdbcManager);
          template.setPropagationBehavior(PROPAGATION_NESTED);
          template.executeWithoutResult(status -> run.step("first", write));
        }
      }
    }

    private void fail(Run run, Steps.Action<RuntimeException> write) {
      Steps.Action<IOException> checked =
          key -> {
            write.run(key);
            throw new IOException("checked");
          };
      assertThatThrownBy(() -> run.step("checked", checked)).isInstanceOf(IOException.class);
      failAsRollbackOnly(run, write);
      run.step("last", write);
    }

    private void failAsRollbackOnly(Run run, Steps.Action<RuntimeException> write) {
      Steps.Action<RuntimeException> hidden =
          key -> {
            write.run(key);
            boolean isJdbc = run.type().equals("steps.jdbc");
            var joining = new TransactionTemplate(isJdbc ? jdbcManager : jpaManager);
            joining.executeWithoutResult(status -> status.setRollbackOnly());
          };
      assertThatThrownBy(() -> run.step("hidden", hidden))
          .isInstanceOf(UnexpectedRollbackException.class);
    }

    private String write(Plan plan, Run run) {
      switch (plan.library()) {
        case "jpa" -> entities.persist(new Shop.Effect(run.taskId()));
        case "mybatis" -> mapper.insert(UUID.randomUUID().toString(), run.taskId());
        default -> Apps.write(jdbc, run);
      }
      return "wrote ";
    }
  }

  static Stream<Arguments> transactional() {
    return Stream.of("jpa jpa", "jpa jdbc", "jpa mybatis", "jdbc jdbc", "jdbc mybatis")
        .map(pair -> Arguments.of((Object[]) pair.split(" ")));
  }

  static Stream<Arguments> all() {
    var others = Stream.of("plain jpa", "plain jdbc", "plain mybatis", "read-only jpa");
    return Stream.concat(
        transactional(), others.map(pair -> Arguments.of((Object[]) pair.split(" "))));
  }

  @AfterEach
  void leavesNoNamedLock() throws SQLException {
    Apps.assertNoNamedLocks(Shop.pool());
  }

  @ParameterizedTest
  @MethodSource("all")
  void eachStepCommitsOnceWithItsWrites(String handler, String library) throws Exception {
    String id = schedule(handler, library, "flow");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("suspended");
    assertThat(Statements.of(id))
        .startsWith(Statements.committed("begin", "write", "mark", "step"));
    assertThat(server.effects(id)).isEqualTo(2);
    tasks.signal(id, "answer", "yes");
    assertThat(tasks.waitForResult(id, String.class, LONG)).contains("wrote yes");
    assertThat(server.effects(id)).isEqualTo(3);
  }

  @ParameterizedTest
  @MethodSource("transactional")
  void writesBetweenStepsCommitOnceToo(String handler, String library) throws Exception {
    String id = schedule(handler, library, "between");
    Server.until(() -> server.effects(id) >= 4 && !steps(id, "started", "answer").isEmpty());
    assertThat(server.firstAttempt(id).output()).containsOnlyOnce("committed");
    Server.until(() -> isSuspended(id));
    tasks.signal(id, "answer", "yes");
    assertThat(tasks.waitForResult(id, String.class, LONG)).contains("checkpoint 1");
    assertThat(server.effects(id)).isEqualTo(5);
  }

  @ParameterizedTest
  @MethodSource("all")
  void workThatFailsIsRolledBackAndTheHandlerGoesOn(String handler, String library) {
    String id = schedule(handler, library, "failing");
    assertThat(server.firstAttempt(id))
        .extracting("outcome", "error")
        .containsExactly("succeeded", null);
    assertThat(server.effects(id)).isOne();
    assertThat(steps(id, "done", "%")).containsExactly("last");
  }

  @ParameterizedTest
  @MethodSource("transactional")
  void workThatFailsKeepsTheWritesAndEventsBeforeIt(String handler, String library) {
    String id = schedule(handler, library, "kept");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("succeeded");
    assertThat(server.firstAttempt(id).output()).containsOnlyOnce("committed");
    assertThat(server.effects(id)).isEqualTo(2);
  }

  @ParameterizedTest
  @MethodSource("transactional")
  void aRollbackOnlyStepNeverLosesEarlierWritesSilently(String handler, String library) {
    String id = schedule(handler, library, "marked");
    boolean isJpa = handler.equals("jpa");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo(isJpa ? "failed" : "succeeded");
    assertThat(server.effects(id)).isEqualTo(isJpa ? 0 : 1);
    if (isJpa) {
      assertThat(server.firstAttempt(id).error()).contains("step `hidden`: its failure rolled");
    }
  }

  @ParameterizedTest
  @MethodSource("all")
  void aRefusedStepCommitsNeitherWritesNorValue(String handler, String library) {
    String id = schedule(handler, library, "deleted");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("cancelled");
    assertThat(Statements.of(id)).contains("write").doesNotContain("commit");
    assertThat(server.effects(id)).isZero();
    assertThat(steps(id, "done", "%")).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(strings = {"jpa", "jdbc"})
  void aHandlerThatSwallowsItsSuspensionCommitsNothingMore(String handler) {
    String id = schedule(handler, handler, "swallow");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("suspended");
    assertThat(server.effects(id)).isZero();
  }

  @Test
  void aStepWithoutATransactionHoldsNoConnection() {
    String id = schedule("plain", "jdbc", "call");
    assertThat(server.firstAttempt(id).output()).isEqualToIgnoringWhitespace("{}");
    assertThat(Statements.of(id)).isEmpty();
    assertThat(steps(id, "done", "%")).containsExactly("call");
  }

  @ParameterizedTest
  @CsvSource({
    "plain,template,cannot commit a transaction that the handler has opened",
    "jdbc,template,cannot commit a transaction that the handler has opened",
    "plain,complete,no checkpoint or completion",
    "jpa,complete,no checkpoint or completion"
  })
  void refusesWhatItCannotCommitSafely(String handler, String script, String why) {
    String id = schedule(handler, "jdbc", script);
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("gave_up");
    assertThat(server.firstAttempt(id).error()).startsWith("step `first`: " + why);
    assertThat(server.effects(id)).isZero();
  }

  @Test
  void aSignalIsPartOfTheCallersTransaction() {
    Shop.bean(TransactionTemplate.class)
        .executeWithoutResult(
            status -> {
              tasks.signal("rolled-back", "answer");
              assertThatIllegalStateException()
                  .isThrownBy(() -> tasks.waitForResult("rolled-back", String.class, LONG));
              status.setRollbackOnly();
            });
    assertThat(server.jdbc.queryForList("SELECT 1 FROM TaskSignal WHERE taskId = 'rolled-back'"))
        .isEmpty();
  }

  private boolean isSuspended(String id) {
    String sql = "SELECT 1 FROM TaskRun WHERE taskId = ? AND state = 'suspended'";
    return !server.jdbc.queryForList(sql, id).isEmpty();
  }

  private List<String> steps(String id, String state, String names) {
    String sql = "SELECT name FROM TaskStep WHERE taskId = ? AND state = ? AND name LIKE ?";
    return server.jdbc.queryForList(sql, String.class, id, state, names);
  }

  private String schedule(String handler, String library, String script) {
    var draft = tasks.schedule("steps." + handler, new Plan(library, script)).maxAttempts(1);
    return draft.id(String.join("-", "steps", handler, library, script)).save().id();
  }
}
