package taskbell.spi;

import java.sql.SQLException;

/**
 * A run's part in one transaction. It never commits or rolls back: if a mark throws, the owner must
 * roll back. From a mark until {@link #end}, a cancellation does not interrupt the thread.
 */
public interface RunTransaction {
  /**
   * Marks the run as complete, with its result. Call it last before the commit.
   *
   * @throws taskbell.Cancelled if the run is no longer this worker's
   * @throws taskbell.GiveUp if the transaction has ended since {@link RunControl#begin}
   * @throws IllegalStateException if the connection is not to the app's database, or an earlier
   *     transaction has completed the run
   */
  void complete() throws SQLException;

  /** Like {@link #complete}, but saves a checkpoint. */
  void checkpoint(Object value) throws SQLException;

  /** Like {@link #complete}, but stores a step. */
  void step(StepRow row) throws SQLException;

  /** Clears the thread's interrupt until {@link #end}. Call it before a rollback. */
  void deferInterrupts();

  /**
   * Runs the protocol's {@code end} now, for an owner whose commit releases the connection. This
   * object does not use the connection afterwards. It never throws.
   */
  void releaseConnection();

  /**
   * Runs the protocol's {@code end}, unless that is done. Call it after the commit or rollback,
   * before the connection is released. It never throws, and a second call does nothing.
   *
   * @param committed whether the commit was seen to succeed
   */
  void end(boolean committed);
}
