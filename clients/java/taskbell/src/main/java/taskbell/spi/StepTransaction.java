package taskbell.spi;

/** The transactions that one call of a step, a delay or a wait stores its rows in. */
public interface StepTransaction {
  /** Does a step's work, and returns the row to store. */
  @FunctionalInterface
  interface Work<E extends Exception> {
    StepRow run() throws E;
  }

  /** Whether a transaction is open already, so that the handler may have written in it. */
  boolean isOpen();

  /** Rolls back the open transaction. The handler goes on in a new one. */
  void rollBack();

  /**
   * Runs the work in the open transaction or a new one, and commits that with {@link
   * RunTransaction#step}. Any exception rolls back the work's writes. See {@link EarlierWrites}.
   */
  <E extends Exception> void commit(Work<E> work) throws E;
}
