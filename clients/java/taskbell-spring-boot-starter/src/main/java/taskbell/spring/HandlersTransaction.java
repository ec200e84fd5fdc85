package taskbell.spring;

import static org.springframework.transaction.support.TransactionSynchronization.STATUS_COMMITTED;
import static org.springframework.transaction.support.TransactionSynchronization.STATUS_ROLLED_BACK;
import static org.springframework.transaction.support.TransactionSynchronization.STATUS_UNKNOWN;

import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionSynchronizationUtils;
import taskbell.spi.EarlierWrites;
import taskbell.spi.StepRow;
import taskbell.spi.StepTransaction;

/**
 * The transaction that a handler's proxy has opened. Spring can end it only once, so a step commits
 * or rolls back the database's transaction under it, and calls the synchronizations as Spring
 * would. The handler goes on in a new database transaction on the same connection.
 */
final class HandlersTransaction implements StepTransaction {
  private static final Log LOG = LogFactory.getLog(HandlersTransaction.class);

  private volatile SpringTransaction part;

  HandlersTransaction(SpringTransaction first) {
    part = first;
  }

  /** The run's part in the database transaction that is open now. */
  SpringTransaction part() {
    return part;
  }

  @Override
  public boolean isOpen() {
    return true;
  }

  @Override
  public void rollBack() {
    end(false, error -> {});
  }

  @Override
  public <E extends Exception> void commit(Work<E> work) throws E {
    boolean mayUndoWork = !part.isRollbackOnly();
    EarlierWrites earlier = beforeStep();
    var listeners = TransactionSynchronizationManager.getSynchronizations();
    try {
      StepRow row = work.run();
      flush();
      part.step(row, part::isRollbackOnly);
      mayUndoWork = false;
      TransactionSynchronizationUtils.triggerBeforeCommit(false);
    } catch (Throwable error) {
      try {
        if (!mayUndoWork || !undoWork(earlier, listeners)) {
          earlier.rolledBack(error);
          rollBack();
        }
      } catch (RuntimeException second) {
        earlier.rolledBack(error);
        error.addSuppressed(second);
      }
      throw error;
    }
    end(true, earlier::rolledBack);
  }

  private EarlierWrites beforeStep() {
    try {
      flush();
    } catch (RuntimeException error) {
      part.control.beforeStep(part.holder.getConnection()).rolledBack(error);
      rollBack();
      throw error;
    }
    return part.control.beforeStep(part.holder.getConnection());
  }

  private static void flush() {
    if (SpringTransaction.HAS_JPA) {
      Jpa.flush();
    }
    MyBatis.flush();
  }

  /** False if the whole transaction must be rolled back. JPA cannot take back a rollback-only. */
  private boolean undoWork(EarlierWrites earlier, List<TransactionSynchronization> listeners) {
    part.holder.resetRollbackOnly();
    if (part.isRollbackOnly()) {
      return false;
    }
    try {
      MyBatis.flush();
    } catch (RuntimeException error) {
      // A batch is dropped also if it fails, which is all that is needed.
      LOG.debug("a failed step's batch has failed too", error);
    }
    if (!earlier.restore()) {
      return false;
    }
    if (SpringTransaction.HAS_JPA) {
      Jpa.clear();
    }
    var added = new ArrayList<>(TransactionSynchronizationManager.getSynchronizations());
    added.removeAll(listeners);
    TransactionSynchronizationManager.clearSynchronization();
    TransactionSynchronizationManager.initSynchronization();
    added.forEach(TransactionSynchronizationManager::registerSynchronization);
    TransactionSynchronizationUtils.triggerBeforeCompletion();
    complete(STATUS_ROLLED_BACK);
    listeners.forEach(TransactionSynchronizationManager::registerSynchronization);
    return true;
  }

  private void end(boolean commits, Consumer<Throwable> onFailure) {
    TransactionSynchronizationUtils.triggerBeforeCompletion();
    try {
      endInDatabase(part.holder, commits);
    } catch (RuntimeException | Error error) {
      // The connection's state is unknown, so nothing more may commit on it.
      part.holder.setRollbackOnly();
      onFailure.accept(error);
      goOn(STATUS_UNKNOWN, error);
      throw error;
    }
    try {
      if (commits) {
        TransactionSynchronizationUtils.triggerAfterCommit();
      }
    } finally {
      goOn(commits ? STATUS_COMMITTED : STATUS_ROLLED_BACK, null);
    }
  }

  private static void endInDatabase(ConnectionHolder holder, boolean commits) {
    try {
      if (SpringTransaction.HAS_JPA && Jpa.restart(holder, commits)) {
        // JPA may have taken another connection, and this makes the holder ask for it again.
        holder.requested();
        holder.released();
      } else if (commits) {
        holder.getConnection().commit();
      } else {
        holder.getConnection().rollback();
      }
    } catch (SQLException error) {
      throw AppDatabase.translate(error);
    }
    holder.resetRollbackOnly();
  }

  private static void complete(int status) {
    List<TransactionSynchronization> ended =
        TransactionSynchronizationManager.getSynchronizations();
    TransactionSynchronizationManager.clearSynchronization();
    TransactionSynchronizationUtils.invokeAfterCompletion(ended, status);
    TransactionSynchronizationManager.initSynchronization();
  }

  private void goOn(int status, Throwable failure) {
    complete(status);
    try {
      part = part.next();
      if (failure == null) {
        part.control.afterStep(part.holder.getConnection());
      }
    } catch (RuntimeException error) {
      part.holder.setRollbackOnly();
      if (failure == null) {
        throw error;
      }
      failure.addSuppressed(error);
    }
  }
}
