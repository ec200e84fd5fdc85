package taskbell.spring;

import static org.springframework.transaction.support.TransactionSynchronization.STATUS_COMMITTED;
import static org.springframework.transaction.support.TransactionSynchronization.STATUS_ROLLED_BACK;
import static org.springframework.transaction.support.TransactionSynchronization.STATUS_UNKNOWN;

import java.sql.SQLException;
import java.util.List;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionSynchronizationUtils;
import taskbell.spi.StepTransaction;

/**
 * The transaction that a handler's proxy has opened. Spring can end it only once, so a step commits
 * or rolls back the database's transaction under it, and calls the synchronizations as Spring
 * would. The handler goes on in a new database transaction on the same connection.
 */
final class HandlersTransaction implements StepTransaction {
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
    end(false);
  }

  @Override
  public <E extends Exception> void commit(Work<E> work) throws E {
    try {
      part.step(work.run(), part::isRollbackOnly);
      TransactionSynchronizationUtils.triggerBeforeCommit(false);
    } catch (Throwable error) {
      try {
        end(false);
      } catch (RuntimeException second) {
        error.addSuppressed(second);
      }
      throw error;
    }
    end(true);
  }

  private void end(boolean commits) {
    TransactionSynchronizationUtils.triggerBeforeCompletion();
    try {
      endInDatabase(part.holder, commits);
    } catch (RuntimeException | Error error) {
      // The connection's state is unknown, so nothing more may commit on it.
      part.holder.setRollbackOnly();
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

  private void goOn(int status, Throwable failure) {
    List<TransactionSynchronization> ended =
        TransactionSynchronizationManager.getSynchronizations();
    TransactionSynchronizationManager.clearSynchronization();
    TransactionSynchronizationUtils.invokeAfterCompletion(ended, status);
    TransactionSynchronizationManager.initSynchronization();
    try {
      part = part.next();
    } catch (RuntimeException error) {
      part.holder.setRollbackOnly();
      if (failure == null) {
        throw error;
      }
      failure.addSuppressed(error);
    }
  }
}
