package taskbell.spring;

import taskbell.Run;

/**
 * Completes a run in a transaction that its handler opens, such as a {@code TransactionTemplate}'s
 * or a service's. A handler that is itself {@code @Transactional} does not need this bean.
 */
public interface TaskTransactions {
  /**
   * Makes the current transaction complete the run when it commits, so that its writes commit
   * exactly once. If the run is no longer this worker's by then, the transaction rolls back and the
   * commit throws {@link taskbell.Cancelled}.
   *
   * @throws IllegalStateException unless this thread has a read-write transaction on the app's
   *     {@code DataSource}
   */
  void complete(Run run);
}
