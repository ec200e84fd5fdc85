package taskbell.spi;

import java.sql.Connection;
import java.sql.SQLException;

/** Gives {@link taskbell.Tasks} the connection of the caller's current transaction. */
public interface ConnectionSource {
  /** Statements to run on one connection. */
  @FunctionalInterface
  interface Statements<T> {
    T run(Connection connection) throws SQLException;
  }

  /** Runs the statements of one call. A source may translate their {@link SQLException}. */
  <T> T withConnection(Statements<T> statements) throws SQLException;

  /** Whether the statements would run in a transaction that outlasts the call. */
  boolean hasTransaction();

  /**
   * Runs the action once the current transaction has committed, or at once if there is none. It is
   * called after {@link #withConnection} has returned.
   */
  void afterCommit(Runnable action);
}
