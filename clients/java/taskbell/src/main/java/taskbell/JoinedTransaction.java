package taskbell;

import com.google.gson.JsonElement;
import java.sql.SQLException;

/**
 * A run's part in one transaction that the handler or its framework commits. See {@link Run#join}.
 * Only one thread may use it.
 */
public final class JoinedTransaction implements AutoCloseable {
  private final Transaction transaction;
  private final Runnable onClose;
  private volatile boolean isClosed;

  JoinedTransaction(Transaction transaction, Runnable onClose) {
    this.transaction = transaction;
    this.onClose = onClose;
  }

  /**
   * Completes the run, so that the transaction's writes commit exactly once. Call it last before
   * the commit. If the mark fails, the transaction is rolled back.
   *
   * @throws Cancelled if the run is no longer this worker's
   * @throws GiveUp if the transaction has ended since {@link Run#join}, by a commit, a rollback,
   *     DDL or a deadlock that was caught
   * @throws IllegalStateException if the connection is not to the app's database, or an earlier
   *     transaction has completed the run
   */
  public void complete() throws SQLException {
    markAndClose(Transaction::complete);
  }

  /**
   * Like {@link #complete}, but saves a checkpoint with the writes, and the run goes on. A value
   * that cannot be saved is refused first, and leaves the transaction as it was.
   */
  public void checkpoint(Object value) throws SQLException {
    JsonElement json = transaction.owner.encodeCheckpoint(value);
    markAndClose(open -> open.checkpoint(json));
  }

  /** Rolls the transaction back, unless it has been marked. */
  @Override
  public void close() {
    if (!isClosed) {
      // A framework may have closed the connection already.
      transaction.rollBack(error -> {});
      release();
    }
  }

  boolean isClosed() {
    return isClosed;
  }

  private void markAndClose(Transactions.Mark mark) throws SQLException {
    if (isClosed) {
      throw new IllegalStateException(
          "this transaction is marked or closed already: call run.join for each transaction");
    }
    try {
      transaction.owner.requireOutsideStep();
      mark.on(transaction);
    } catch (Throwable error) {
      transaction.rollBack(error::addSuppressed);
      throw error;
    } finally {
      // A server now finds the connection by its mark, and the commit may return it to its pool.
      release();
    }
  }

  private void release() {
    isClosed = true;
    transaction.release();
    onClose.run();
  }
}
