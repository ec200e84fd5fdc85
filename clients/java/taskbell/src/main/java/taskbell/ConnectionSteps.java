package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.concurrent.atomic.AtomicReference;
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
    } catch (SQLException error) {
      throw new DatabaseException(error);
    } finally {
      transactions.open.release(connection);
    }
  }

  @Override
  @SuppressWarnings("unchecked")
  public <E extends Exception> void commit(Work<E> work) throws E {
    var row = new AtomicReference<StepRow>();
    var failure = new AtomicReference<Exception>();
    Run.Work<E> watched =
        () -> {
          try {
            row.set(work.run());
          } catch (Exception error) {
            failure.set(error);
            throw error;
          }
        };
    try {
      transactions.execute(connection, watched, transaction -> transaction.step(row.get()));
    } catch (SQLException error) {
      if (error == failure.get()) {
        throw (E) error;
      }
      throw new DatabaseException(error);
    }
  }
}
