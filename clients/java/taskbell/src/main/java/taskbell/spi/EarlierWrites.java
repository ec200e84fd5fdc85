package taskbell.spi;

/** What a transaction had written when a step began. See {@link RunControl#beforeStep}. */
public interface EarlierWrites {
  /**
   * Undoes only what has been written since. False if that is not possible, or if there is nothing
   * to keep: the owner must then roll back.
   */
  boolean restore();

  /** Reports a rollback of the whole transaction. If it had writes, the attempt cannot succeed. */
  void rolledBack(Throwable cause);
}
