package taskbell.spring;

import java.sql.SQLException;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.UnexpectedRollbackException;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;
import taskbell.spi.RunControl;
import taskbell.spi.RunTransaction;
import taskbell.spi.StepRow;

/**
 * A run's part in one of Spring's transactions. The mark waits until just before the commit,
 * because the run's lease cannot be renewed between the two.
 */
final class SpringTransaction implements TransactionSynchronization {
  private interface Mark {
    void write(RunTransaction transaction) throws SQLException;
  }

  private static final Mark COMPLETE = RunTransaction::complete;
  static final boolean HAS_JPA =
      isPresent("jakarta.persistence.EntityManager")
          && isPresent("org.springframework.orm.jpa.EntityManagerHolder");

  final ConnectionHolder holder;
  final RunControl control;
  private final RunTransaction transaction;

  /** The holders of all the attempt's open transactions. */
  private final Set<ConnectionHolder> joined;

  /** Null if the transaction manager did not announce the transaction. */
  private final TransactionExecution execution;

  private final Map<Object, Mark> pendingAtSavepoint = new IdentityHashMap<>();
  private Mark pending;
  private StepRow pendingStep;
  private TransactionSynchronization writer;
  private Throwable failure;
  private boolean isCommitting;
  private boolean isOver;

  private SpringTransaction(
      RunControl control,
      ConnectionHolder holder,
      TransactionExecution execution,
      Set<ConnectionHolder> joined)
      throws SQLException {
    this.control = control;
    this.holder = holder;
    this.execution = execution;
    this.joined = joined;
    transaction = control.begin(holder.getConnection());
  }

  /** Joins this thread's transaction, and keeps its holder in {@code joined} until it ends. */
  static SpringTransaction begin(
      RunControl control,
      ConnectionHolder holder,
      TransactionExecution execution,
      Set<ConnectionHolder> joined)
      throws SQLException {
    var transaction = new SpringTransaction(control, holder, execution, joined);
    joined.add(holder);
    TransactionSynchronizationManager.registerSynchronization(transaction);
    return transaction;
  }

  /** Joins the database transaction that follows this one, inside the same one of Spring's. */
  SpringTransaction next() {
    try {
      return begin(control, holder, execution, joined);
    } catch (SQLException error) {
      throw AppDatabase.translate(error);
    }
  }

  boolean isRollbackOnly() {
    return holder.isRollbackOnly()
        || execution != null && execution.isRollbackOnly()
        || HAS_JPA && Jpa.isRollbackOnly(holder);
  }

  boolean isEnding() {
    return isCommitting || isOver;
  }

  boolean willComplete() {
    return pending == COMPLETE;
  }

  /** Stores the step at the commit, together with any checkpoint from before it. */
  void step(StepRow row, BooleanSupplier isRollbackOnly) {
    if (isRollbackOnly.getAsBoolean()) {
      throw new UnexpectedRollbackException(
          "step `" + row.name() + "`: its transaction is marked as rollback-only");
    }
    transaction.deferInterrupts();
    pendingStep = row;
    writer = null;
    request(pending);
  }

  /** True in the callbacks that follow the commit or rollback. */
  boolean isOver() {
    return isOver;
  }

  void complete() {
    // Queue again, to come after the listeners that the handler has added since a checkpoint.
    writer = null;
    request(COMPLETE);
  }

  void checkpoint(Object value) {
    if (pending != COMPLETE) {
      request(open -> open.checkpoint(value));
    }
  }

  /** Rolls back whatever the exception is, since the next attempt would repeat the writes. */
  void fail(Throwable error) {
    failure = error;
    if (execution != null) {
      execution.setRollbackOnly();
    }
  }

  @Override
  public int getOrder() {
    return HIGHEST_PRECEDENCE;
  }

  @Override
  public void savepoint(Object savepoint) {
    pendingAtSavepoint.put(savepoint, pending);
  }

  @Override
  public void savepointRollback(Object savepoint) {
    pending = pendingAtSavepoint.get(savepoint);
  }

  @Override
  public void beforeCommit(boolean readOnly) {
    if (failure != null) {
      // Spring would not roll back after a TransactionException.
      throw new IllegalStateException("the handler failed in this transaction", failure);
    }
    isCommitting = true;
  }

  @Override
  public void beforeCompletion() {
    isOver = true;
    transaction.deferInterrupts();
    if (HAS_JPA && Jpa.releasesConnectionAtCommit()) {
      transaction.releaseConnection();
    }
  }

  @Override
  public void afterCompletion(int status) {
    transaction.end(status == STATUS_COMMITTED);
    joined.remove(holder);
  }

  private void request(Mark mark) {
    pending = mark;
    if (isCommitting) {
      // Spring would no longer call a synchronization that is added now.
      writePending();
    } else if (writer == null) {
      // With the default order it comes last, after MyBatis has sent its batches.
      writer =
          new TransactionSynchronization() {
            @Override
            public void beforeCommit(boolean readOnly) {
              if (writer == this) {
                writePending();
              }
            }
          };
      TransactionSynchronizationManager.registerSynchronization(writer);
    }
  }

  private void writePending() {
    Mark mark = pending;
    StepRow step = pendingStep;
    pending = null;
    pendingStep = null;
    if (mark == null && step == null) {
      return;
    }
    if (HAS_JPA) {
      Jpa.flush();
    }
    try {
      if (mark != null) {
        mark.write(transaction);
      }
      if (step != null) {
        transaction.step(step);
      }
    } catch (SQLException error) {
      throw AppDatabase.translate(error);
    }
  }

  private static boolean isPresent(String name) {
    return ClassUtils.isPresent(name, SpringTransaction.class.getClassLoader());
  }
}
