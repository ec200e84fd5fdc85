package taskbell.spi;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.function.Predicate;

/** Lets a framework tie a run to transactions that it owns. See {@code Run.control()}. */
public interface RunControl {
  /**
   * Runs the protocol's {@code begin}. Call it before the transaction's first write, and always
   * {@linkplain RunTransaction#end end} the result.
   *
   * @throws IllegalStateException if the connection is in auto-commit mode
   */
  RunTransaction begin(Connection connection) throws SQLException;

  /**
   * Offers each later {@code run.checkpoint(value)} to the hook, on the caller's thread. The hook
   * gets a validated copy of the value, to pass to {@link RunTransaction#checkpoint}. If it returns
   * false, as it should outside a transaction, the checkpoint is sent to the server.
   */
  void onCheckpoint(Predicate<Object> hook);

  /** Whether a transaction is known to have committed the run's completion. */
  boolean isCompleted();
}
