package taskbell.spring;

import java.sql.SQLException;
import java.util.IdentityHashMap;
import java.util.Map;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;
import taskbell.spi.RunTransaction;

/**
 * A run's part in one of Spring's transactions. The mark waits until just before the commit,
 * because the run's lease cannot be renewed between the two.
 */
final class SpringTransaction implements TransactionSynchronization {
  private interface Mark {
    void write(RunTransaction transaction) throws SQLException;
  }

  private static final Mark COMPLETE = RunTransaction::complete;
  private static final boolean HAS_JPA =
      isPresent("jakarta.persistence.EntityManager")
          && isPresent("org.springframework.orm.jpa.EntityManagerHolder");

  private final RunTransaction transaction;
  private final Runnable onEnd;

  /** Null if the transaction manager did not announce the transaction. */
  private final TransactionExecution execution;

  private final Map<Object, Mark> pendingAtSavepoint = new IdentityHashMap<>();
  private Mark pending;
  private TransactionSynchronization writer;
  private Throwable failure;
  private boolean isCommitting;
  private boolean isOver;

  SpringTransaction(RunTransaction transaction, TransactionExecution execution, Runnable onEnd) {
    this.transaction = transaction;
    this.execution = execution;
    this.onEnd = onEnd;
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
    onEnd.run();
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
    pending = null;
    if (mark == null) {
      return;
    }
    if (HAS_JPA) {
      Jpa.flush();
    }
    try {
      mark.write(transaction);
    } catch (SQLException error) {
      throw AppDatabase.translate(error);
    }
  }

  private static boolean isPresent(String name) {
    return ClassUtils.isPresent(name, SpringTransaction.class.getClassLoader());
  }
}
