package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import taskbell.spi.EarlierWrites;
import taskbell.spi.StepRow;
import taskbell.spi.StepTransaction;

/** Stores steps in the transactions of a plain JDBC connection. */
record ConnectionSteps(Transactions transactions, Connection connection)
    implements StepTransaction {
  @Override
  public boolean isOpen() {
    try {
      return !connection.getAutoCommit();
    } catch (SQLException error) {
      throw new DatabaseException(error);
    }
  }

  @Override
  public void rollBack() {
    transactions.open.reserve(connection);
    try {
      connection.rollback();
      transactions.afterStep(connection);
    } catch (SQLException error) {
      throw new DatabaseException(error);
    } finally {
      transactions.open.release(connection);
    }
  }

  @Override
  public <E extends Exception> void commit(Work<E> work) throws E {
    boolean isOpen = isOpen();
    transactions.open.reserve(connection);
    try {
      var earlier =
          isOpen ? transactions.beforeStep(connection) : new StepSavepoint(transactions.guard);
      new Call<>(work, earlier).commit(transactions, connection);
    } finally {
      transactions.open.release(connection);
    }
  }

  private static final class Call<E extends Exception> {
    private final Work<E> work;
    private final EarlierWrites earlier;
    private StepRow row;
    private boolean hasWorkFailed;
    private boolean isRestored;

    Call(Work<E> work, EarlierWrites earlier) {
      this.work = work;
      this.earlier = earlier;
    }

    @SuppressWarnings("unchecked")
    void commit(Transactions transactions, Connection connection) throws E {
      try {
        transactions.<E>workAndCommit(connection, this::work, open -> open.step(row), this::undo);
      } catch (Throwable error) {
        if (!isRestored) {
          earlier.rolledBack(error);
        }
        if (error instanceof SQLException failure && !hasWorkFailed) {
          throw new DatabaseException(failure);
        }
        if (error instanceof Error fatal) {
          throw fatal;
        }
        throw (E) error;
      } finally {
        if (!isRestored) {
          transactions.afterStep(connection);
        }
      }
    }

    private void work() throws E {
      hasWorkFailed = true;
      row = work.run();
      hasWorkFailed = false;
    }

    private boolean undo() {
      isRestored = hasWorkFailed && earlier.restore();
      return isRestored;
    }
  }
}
