package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.springframework.transaction.annotation.Propagation.REQUIRES_NEW;

import jakarta.persistence.EntityManager;
import java.io.IOException;
import java.sql.SQLException;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.aspectj.lang.ProceedingJoinPoint;
import org.aspectj.lang.annotation.Around;
import org.aspectj.lang.annotation.Aspect;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.core.annotation.Order;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.event.TransactionPhase;
import org.springframework.transaction.event.TransactionalEventListener;
import org.springframework.transaction.interceptor.TransactionAspectSupport;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import taskbell.Run;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;
import taskbell.spring.TaskTransactions;

/** Handlers whose proxy opens the transaction. */
class TransactionalHandlerIT {
  private final Server server = Server.get();

  /** How to write, and what to do then. */
  record Plan(String library, String then) {}

  record Written(Run run) {}

  static class Handlers {
    final AtomicInteger tries = new AtomicInteger();
    @Autowired JdbcTemplate jdbc;
    @Autowired EntityManager entities;
    @Autowired Shop.Effects mapper;
    @Autowired Tasks tasks;
    @Autowired TaskTransactions transactions;
    @Autowired WholeClass other;
    @Autowired ApplicationEventPublisher events;

    @TaskHandler(value = "tx", maxAttempts = 2, backoff = "10ms")
    @Transactional(noRollbackFor = IllegalStateException.class)
    public void follow(Plan plan, Run run) throws Exception {
      write(plan.library(), UUID.randomUUID().toString(), run);
      if (run.attempt() == 1) {
        then(plan, run);
      }
    }

    private void then(Plan plan, Run run) throws Exception {
      switch (plan.then()) {
        case "checked" -> throw new IOException("checked");
        case "no-rollback-for" -> throw new IllegalStateException("exempt");
        case "error" -> throw new AssertionError("an Error");
        case "rollback-only" ->
            TransactionAspectSupport.currentTransactionStatus().setRollbackOnly();
        case "inner-failure" -> swallow(other::fail);
        case "duplicate" -> {
          write(plan.library(), run.taskId(), run);
          String sql =
              Server.IS_POSTGRES
                  ? "INSERT INTO effect VALUES (?, ?) ON CONFLICT DO NOTHING"
                  : "INSERT IGNORE INTO effect VALUES (?, ?)";
          jdbc.update(sql, run.taskId(), run.taskId());
          write(plan.library(), run.taskId(), run);
        }
        case "disconnect-at-commit" -> register(disconnectAtCommit());
        case "throw-after-commit" -> register(throwAfterCommit());
        case "deleted" -> Server.get().jdbc.update("DELETE FROM Task WHERE id = ?", run.taskId());
        case "delete-itself" -> tasks.delete(run.taskId());
        case "hang" -> new CountDownLatch(1).await();
        case "event" -> events.publishEvent(new Written(run));
        case "checkpoint" -> run.checkpoint(1);
        case "complete-itself" -> transactions.complete(run);
        case "complete-inside" -> other.complete(run);
        case "ROLLBACK", "COMMIT" -> {
          jdbc.execute(plan.then());
          Apps.write(jdbc, run);
        }
        case "audit-and-fail" -> {
          other.audit(run);
          throw new IOException("after the audit");
        }
        default -> assertThat(plan.then()).isEqualTo("return");
      }
    }

    @TransactionalEventListener(phase = TransactionPhase.BEFORE_COMMIT)
    public void beforeCommit(Written event) {
      write("jpa", UUID.randomUUID().toString(), event.run());
    }

    @TaskHandler("tx.read-only")
    @Transactional(readOnly = true)
    public void readOnly(Run run) {
      run.checkpoint(1);
    }

    @TaskHandler(value = "tx.other", maxAttempts = 1)
    @Transactional("otherManager")
    public void otherDatabase(Run run) {
      Apps.write(jdbc, run);
    }

    @TaskHandler("tx.jakarta")
    @jakarta.transaction.Transactional
    public void jakarta(Run run) {
      Apps.write(jdbc, run);
    }

    @TaskHandler("tx.new")
    @Transactional(transactionManager = "jdbcManager", propagation = REQUIRES_NEW)
    public void requiresNew(Run run) {
      Apps.write(jdbc, run);
    }

    @TaskHandler("tx.retried")
    @Transactional
    public void retried(Run run) throws IOException {
      Apps.write(jdbc, run);
      if (tries.incrementAndGet() == 1) {
        throw new IOException("first try");
      }
    }

    @TaskHandler(value = "tx.swallowed", maxAttempts = 1)
    @Transactional
    public void swallowed(Run run) throws IOException {
      Apps.write(jdbc, run);
      throw new IOException("hidden by an aspect");
    }

    private void write(String library, String id, Run run) {
      switch (library) {
        case "jpa" -> {
          var effect = new Shop.Effect(run.taskId());
          effect.id = id;
          entities.persist(effect);
        }
        case "mybatis" -> mapper.insert(id, run.taskId());
        default -> jdbc.update("INSERT INTO effect VALUES (?, ?)", id, run.taskId());
      }
    }

    private TransactionSynchronization disconnectAtCommit() {
      String sql =
          Server.IS_POSTGRES
              ? "SELECT 'SELECT pg_terminate_backend(' || pg_backend_pid() || ', 60000)'"
              : "SELECT CONCAT('KILL ', CONNECTION_ID())";
      String kill = jdbc.queryForObject(sql, String.class);
      return new TransactionSynchronization() {
        @Override
        public void beforeCompletion() {
          Server.get().jdbc.execute(kill);
        }
      };
    }

    private static TransactionSynchronization throwAfterCommit() {
      return new TransactionSynchronization() {
        @Override
        public void afterCommit() {
          throw new IllegalStateException("after the commit");
        }
      };
    }

    private static void register(TransactionSynchronization synchronization) {
      TransactionSynchronizationManager.registerSynchronization(synchronization);
    }

    private static void swallow(Runnable work) {
      try {
        work.run();
      } catch (IllegalStateException expected) {
        assertThat(expected).hasMessage("inner");
      }
    }
  }

  @Transactional
  static class WholeClass {
    @Autowired JdbcTemplate jdbc;
    @Autowired TaskTransactions transactions;

    @TaskHandler("tx.class")
    void handle(Run run) {
      Apps.write(jdbc, run);
    }

    @Transactional(propagation = REQUIRES_NEW)
    public void complete(Run run) {
      transactions.complete(run);
    }

    public void fail() {
      throw new IllegalStateException("inner");
    }

    @Transactional(propagation = REQUIRES_NEW)
    public void audit(Run run) {
      Apps.write(jdbc, run);
    }
  }

  @Aspect
  @Order(0)
  static class Aspects {
    @Around("execution(* taskbell.spring.tests.TransactionalHandlerIT.Handlers.retried(..))")
    public Object retry(ProceedingJoinPoint call) throws Throwable {
      try {
        return call.proceed();
      } catch (IOException first) {
        return call.proceed();
      }
    }

    @Around("execution(* taskbell.spring.tests.TransactionalHandlerIT.Handlers.swallowed(..))")
    public Object swallow(ProceedingJoinPoint call) throws Throwable {
      try {
        return call.proceed();
      } catch (IOException hidden) {
        return null;
      }
    }
  }

  @BeforeAll
  static void start() {
    Shop.app();
  }

  @AfterEach
  void leavesNoNamedLock() throws SQLException {
    Apps.assertNoNamedLocks(Shop.pool());
  }

  @ParameterizedTest
  @ValueSource(strings = {"jdbc", "jpa", "mybatis"})
  void theMarkIsTheLastStatementBeforeTheCommit(String library) {
    String id = schedule(library, "return");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("succeeded");
    assertThat(Statements.of(id)).containsExactly(Statements.committed("begin", "write", "mark"));
    assertThat(server.effects(id)).isOne();
  }

  @ParameterizedTest
  @ValueSource(strings = {"jdbc", "jpa", "mybatis"})
  void aRefusedMarkRollsTheWritesBack(String library) {
    String id = schedule(library, "deleted");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("cancelled");
    assertThat(Statements.of(id)).contains("write").doesNotContain("commit");
    assertThat(server.effects(id)).isZero();
  }

  @ParameterizedTest
  @CsvSource({
    "jdbc,checked,IOException: checked",
    "jpa,checked,IOException: checked",
    "mybatis,checked,IOException: checked",
    "jdbc,no-rollback-for,exempt",
    "jdbc,error,an Error",
    "jdbc,rollback-only,did not commit",
    "jdbc,inner-failure,UnexpectedRollbackException",
    "jdbc,complete-inside,own transaction completes the run",
    "mybatis,duplicate,DuplicateKeyException",
    "jdbc,disconnect-at-commit,org.springframework"
  })
  void aTransactionThatDoesNotCommitFailsAndIsRetried(String library, String then, String error) {
    String id = schedule(library, then);
    var attempts = server.attempts(id, 2);
    assertThat(attempts).map(Server.Attempt::outcome).containsExactly("failed", "succeeded");
    assertThat(attempts.get(0).error()).contains(error);
    assertThat(server.effects(id)).isOne();
  }

  @ParameterizedTest
  @ValueSource(strings = {"throw-after-commit", "checkpoint", "complete-itself"})
  void aCommittedTransactionIsTheRunsSuccess(String then) {
    String id = schedule("jdbc", then);
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("succeeded");
    assertThat(server.effects(id)).isOne();
  }

  @ParameterizedTest
  @CsvSource({"ROLLBACK,0", "COMMIT,1"})
  void aTransactionThatEndsEarlyFailsPermanently(String then, int effects) {
    String id = schedule("jdbc", then);
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("gave_up");
    assertThat(server.effects(id)).isEqualTo(effects);
  }

  @Test
  void aHandlerMayDeleteItsOwnTask() {
    String id = schedule("jdbc", "delete-itself");
    server.firstAttempt(id);
    assertThat(server.effects(id)).isOne();
    assertThat(server.hasTask(id)).isFalse();
  }

  @Test
  void listenersWriteBeforeTheMark() {
    String id = schedule("jpa", "event");
    server.firstAttempt(id);
    assertThat(Statements.of(id))
        .containsExactly(Statements.committed("begin", "write", "write", "mark"));
  }

  @Test
  void aTimeoutRollsBack() {
    var draft =
        Shop.bean(Tasks.class).schedule(new Plan("jdbc", "hang")).option("timeout", "500ms");
    String id = draft.maxAttempts(1).save().id();
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("timed_out");
    assertThat(server.effects(id)).isZero();
  }

  @Test
  void anInnerTransactionDoesNotCompleteTheRun() {
    String id = schedule("jdbc", "audit-and-fail");
    assertThat(server.attempts(id, 2))
        .map(Server.Attempt::outcome)
        .containsExactly("failed", "succeeded");
    assertThat(server.effects(id)).as("the audit, and the second attempt's write").isEqualTo(2);
  }

  @ParameterizedTest
  @ValueSource(strings = {"tx.jakarta", "tx.new", "tx.class", "tx.retried"})
  void springDecidesOnTheTransaction(String type) {
    server.insert(type);
    assertThat(server.firstAttempt(type).outcome()).isEqualTo("succeeded");
    assertThat(Statements.of(type))
        .endsWith(Statements.committed("write", "mark"))
        .containsOnlyOnce("mark");
    assertThat(server.effects(type)).isOne();
  }

  @Test
  void aReadOnlyTransactionIsNotMarked() {
    server.insert("tx.read-only");
    assertThat(server.firstAttempt("tx.read-only").outcome()).isEqualTo("succeeded");
    assertThat(Statements.of("tx.read-only")).containsExactly("commit");
  }

  @ParameterizedTest
  @CsvSource({"tx.other,not on the DataSource that has", "tx.swallowed,did not commit"})
  void isNeverASuccessWithoutTheMark(String type, String error) {
    server.insert(type);
    assertThat(server.firstAttempt(type).error()).contains(error);
    assertThat(server.effects(type)).isZero();
  }

  private static String schedule(String library, String then) {
    var draft = Shop.bean(Tasks.class).schedule(new Plan(library, then));
    return draft.id("tx-" + library + "-" + then).save().id();
  }
}
