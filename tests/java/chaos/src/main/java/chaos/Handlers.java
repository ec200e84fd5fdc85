package chaos;

import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionTemplate;
import taskbell.Run;
import taskbell.spring.TaskHandler;
import taskbell.spring.TaskTransactions;

@Component
class Handlers {
  private final JdbcTemplate jdbc;
  private final TransactionTemplate template;
  private final TaskTransactions transactions;

  Handlers(JdbcTemplate jdbc, TransactionTemplate template, TaskTransactions transactions) {
    this.jdbc = jdbc;
    this.template = template;
    this.transactions = transactions;
  }

  @TaskHandler("java-transactional")
  @Transactional
  public void transactional(Script script, Run run) {
    EventLog.record(run, "Started");
    try {
      refund(script, run, true);
      writeLastEffect(script, run);
    } finally {
      EventLog.record(run, "Stopped");
    }
  }

  /** Opens one transaction for each checkpoint, and one that completes the run. */
  @TaskHandler("java-template")
  public void template(Script script, Run run) {
    EventLog.record(run, "Started");
    var hasStopped = new AtomicBoolean();
    Runnable stop =
        () -> {
          if (!hasStopped.getAndSet(true)) {
            EventLog.record(run, "Stopped");
          }
        };
    try {
      refund(script, run, false);
      int done = run.lastCheckpoint(Integer.class).orElse(0);
      for (int next = done + 1; next <= script.checkpoints(); next++) {
        int checkpoint = next;
        template.executeWithoutResult(
            status -> {
              writeEffect(script, run, checkpoint);
              run.checkpoint(checkpoint);
            });
      }
      template.executeWithoutResult(
          status -> {
            writeLastEffect(script, run);
            // As in Rust and in a @Transactional method, the handler stops before the last mark.
            stop.run();
            transactions.complete(run);
          });
    } finally {
      stop.run();
    }
  }

  private void refund(Script script, Run run, boolean isInTransaction) {
    if (script.refund() != null) {
      new RefundSteps(script, run, number -> insertEffect(run, number)).follow(isInTransaction);
    }
  }

  private void writeLastEffect(Script script, Run run) {
    writeEffect(script, run, null);
    if (run.attempt() <= script.failures()) {
      throw new IllegalStateException("on purpose");
    }
    script.pauseAt("before_mark", run);
    PausingTransactionManager.pauseAroundCommit(point -> script.pauseAt(point, run));
  }

  private void writeEffect(Script script, Run run, Integer checkpoint) {
    insertEffect(run, checkpoint);
    Script.sleep(run.attempt() == 1 ? script.sleep() : script.retrySleep());
  }

  private void insertEffect(Run run, Integer checkpoint) {
    String insert = "INSERT INTO Effect (task, token, checkpoint) VALUES (?, ?, ?)";
    jdbc.update(insert, run.taskId(), run.fencingToken(), checkpoint);
  }
}
