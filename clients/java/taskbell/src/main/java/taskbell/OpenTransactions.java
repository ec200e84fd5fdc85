package taskbell;

import java.sql.Connection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Refuses the calls that would save an attempt's writes without their mark, or the reverse. */
final class OpenTransactions {
  /** The connections that are inside {@code inTransaction} or {@code join}, for all attempts. */
  private static final Set<Connection> RESERVED =
      Collections.synchronizedSet(Collections.newSetFromMap(new IdentityHashMap<>()));

  private final Map<Connection, Thread> working =
      Collections.synchronizedMap(new IdentityHashMap<>());
  private final Map<Transaction, Thread> begun = new ConcurrentHashMap<>();

  static void requireMayCommit(Connection connection) {
    if (RESERVED.contains(connection)) {
      throw new IllegalStateException(
          "do not commit before the run is marked: inTransaction commits at its end, and join needs"
              + " complete() first");
    }
  }

  void add(Transaction transaction) {
    begun.put(transaction, Thread.currentThread());
  }

  void remove(Transaction transaction) {
    begun.remove(transaction);
  }

  /** Gives the connection to this thread's transaction, until {@link #release}. */
  void reserve(Connection connection) {
    if (begun.containsValue(Thread.currentThread())) {
      throw new IllegalStateException(
          "inTransaction and join cannot be called inside another of the run's transactions; in"
              + " one of Spring's, use TaskTransactions");
    }
    if (!RESERVED.add(connection)) {
      throw new IllegalStateException(
          "another thread's transaction is using this connection: give each attempt its own");
    }
    working.put(connection, Thread.currentThread());
  }

  void release(Connection connection) {
    working.remove(connection);
    RESERVED.remove(connection);
  }

  /** Whether this thread is inside {@code inTransaction} or {@code join}. */
  boolean isWorking() {
    return working.containsValue(Thread.currentThread());
  }

  void requireMayCheckpointAlone() {
    if (isWorking()) {
      throw new IllegalStateException(
          "this checkpoint would be saved even if the transaction rolled back:"
              + " use inTransaction(connection, checkpoint, work), or checkpoint() on what join returns");
    }
  }
}
