package taskbell.spi;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.function.Function;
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

  /**
   * Asks the hook, on the caller's thread, for the transaction of each later step, delay or wait.
   * It gets the name. If it returns null, a server stores the step.
   */
  void onStep(Function<String, StepTransaction> hook);

  /** Call it before a step's work in an open transaction, once all earlier writes are sent. */
  EarlierWrites beforeStep(Connection connection);

  /**
   * Reports that a step has ended the connection's transaction, and that the handler goes on in a
   * new one. While that has no writes, it may be restarted so that a server can write.
   */
  void afterStep(Connection connection);

  /** Throws if a step is under way or the attempt is suspended. Call it before a completion. */
  void requireOutsideStep();

  /** Whether a transaction is known to have committed the run's completion. */
  boolean isCompleted();
}
