package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.sql.SQLException;
import java.util.function.Consumer;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.jdbc.core.ConnectionCallback;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import taskbell.Run;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;
import taskbell.spring.TaskTransactions;

/** Handlers that open their transactions themselves. */
class OwnTransactionIT {
  private final Server server = Server.get();

  static class Handlers {
    @Autowired JdbcTemplate jdbc;
    @Autowired TaskTransactions transactions;
    @Autowired PlatformTransactionManager jpa;

    @Autowired
    @Qualifier("jdbcManager")
    PlatformTransactionManager plain;

    @Autowired
    @Qualifier("otherManager")
    PlatformTransactionManager other;

    @TaskHandler(value = "own.complete", maxAttempts = 1)
    void complete(String how, Run run) throws IOException {
      switch (how) {
        case "outside" -> transactions.complete(run);
        case "other" -> in(other, status -> transactions.complete(run));
        case "other-inside" -> in(jpa, outer -> in(other, inner -> transactions.complete(run)));
        case "rolled-back" -> writeAndComplete(run, TransactionStatus::setRollbackOnly);
        case "deleted" -> writeAndComplete(run, status -> delete(run));
        case "joined" -> in(jpa, status -> writeAndJoin(run));
        case "second-try" -> {
          writeAndComplete(run, TransactionStatus::setRollbackOnly);
          writeAndComplete(run, status -> {});
        }
        case "twice" -> {
          writeAndComplete(run, status -> {});
          writeAndComplete(run, status -> {});
        }
        default -> {
          writeAndComplete(run, status -> {});
          throw new IOException("after the commit");
        }
      }
    }

    /** Commits checkpoint 1, tries to commit 2, and fails. The second attempt shows what it got. */
    @TaskHandler(value = "own.checkpoint", maxAttempts = 2, backoff = "10ms")
    void checkpoint(String how, Run run) throws IOException {
      if (run.attempt() > 1) {
        run.log(run.lastCheckpoint(Integer.class).orElse(0));
        return;
      }
      in(jpa, status -> writeAndCheckpoint(run, 1));
      switch (how) {
        case "committed" -> in(jpa, status -> writeAndCheckpoint(run, 2));
        case "rolled-back" -> in(jpa, status -> writeAndRollBack(run, status));
        case "savepoint" -> in(plain, outer -> nested(inner -> writeAndRollBack(run, inner)));
        case "before-commit" ->
            in(jpa, status -> around(() -> writeAndCheckpoint(run, 2), () -> {}));
        case "after-commit" -> in(jpa, status -> around(() -> {}, () -> run.checkpoint(2)));
        case "other" -> in(other, status -> run.checkpoint(2));
        default -> run.checkpoint(2);
      }
      throw new IOException("so that there is a second attempt");
    }

    private void writeAndComplete(Run run, Consumer<TransactionStatus> then) {
      in(
          jpa,
          status -> {
            Apps.write(jdbc, run);
            transactions.complete(run);
            then.accept(status);
          });
    }

    private void writeAndJoin(Run run) {
      Apps.write(jdbc, run);
      jdbc.execute((ConnectionCallback<?>) run::join);
    }

    private void writeAndCheckpoint(Run run, int value) {
      run.checkpoint(value);
      Apps.write(jdbc, run);
    }

    private void writeAndRollBack(Run run, TransactionStatus status) {
      writeAndCheckpoint(run, 2);
      status.setRollbackOnly();
    }

    private void nested(Consumer<TransactionStatus> work) {
      var template = new TransactionTemplate(plain);
      template.setPropagationBehavior(TransactionDefinition.PROPAGATION_NESTED);
      template.executeWithoutResult(work);
    }

    private static void around(Runnable before, Runnable after) {
      TransactionSynchronizationManager.registerSynchronization(
          new TransactionSynchronization() {
            @Override
            public void beforeCommit(boolean readOnly) {
              before.run();
            }

            @Override
            public void afterCommit() {
              after.run();
            }
          });
    }

    private static void delete(Run run) {
      Server.get().jdbc.update("DELETE FROM Task WHERE id = ?", run.taskId());
    }

    private static void in(PlatformTransactionManager manager, Consumer<TransactionStatus> work) {
      new TransactionTemplate(manager).executeWithoutResult(work);
    }
  }

  @AfterEach
  void leavesNoNamedLock() throws SQLException {
    Apps.assertNoNamedLocks(Shop.pool());
  }

  @Test
  void aServerCanEndTheTransactionFromItsStart() {
    String id = schedule("own.complete", "then-throw");
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("succeeded");
    assertThat(Statements.of(id)).containsExactly(Statements.committed("begin", "write", "mark"));
  }

  @ParameterizedTest
  @CsvSource({
    "second-try,succeeded,1,",
    "twice,succeeded,1,",
    "deleted,cancelled,0,",
    "rolled-back,failed,0,did not commit",
    "outside,failed,0,no read-write transaction",
    "joined,failed,0,use TaskTransactions",
    "other,failed,0,not on the DataSource",
    "other-inside,failed,0,not on the DataSource"
  })
  void completes(String how, String outcome, int effects, String error) {
    String id = schedule("own.complete", how);
    Server.Attempt attempt = server.firstAttempt(id);
    assertThat(attempt.outcome()).isEqualTo(outcome);
    assertThat(server.effects(id)).isEqualTo(effects);
    if (error != null) {
      assertThat(attempt.error()).contains(error);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "committed,2,2",
    "rolled-back,1,1",
    "savepoint,1,1",
    "before-commit,2,2",
    "after-commit,2,1",
    "outside,2,1",
    "other,1,1"
  })
  void aCheckpointCommitsWithTheWrites(String how, String checkpoint, int effects) {
    String id = schedule("own.checkpoint", how);
    assertThat(server.attempts(id, 2).get(1).output()).isEqualToIgnoringWhitespace(checkpoint);
    assertThat(server.effects(id)).isEqualTo(effects);
  }

  private static String schedule(String type, String how) {
    return Shop.bean(Tasks.class).schedule(type, how).id(type + "-" + how).save().id();
  }
}
