package taskbell;

import java.sql.Connection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Refuses the calls that would save an attempt's writes without their mark, or the reverse. */
final class OpenTransactions {
  /** The connections that are inside {@code inTransaction}, for all attempts. */
  private static final Set<Connection> RESERVED =
      Collections.synchronizedSet(Collections.newSetFromMap(new IdentityHashMap<>()));

  private final Set<Thread> working = ConcurrentHashMap.newKeySet();
  private final Map<Transaction, Thread> begun = new ConcurrentHashMap<>();

  static void requireMayCommit(Connection connection) {
    if (RESERVED.contains(connection)) {
      throw new IllegalStateException(
          "do not commit inside inTransaction, which commits and wakes the servers at its end");
    }
  }

  void add(Transaction transaction) {
    begun.put(transaction, Thread.currentThread());
  }

  boolean contains(Transaction transaction) {
    return begun.containsKey(transaction);
  }

  void remove(Transaction transaction) {
    begun.remove(transaction);
  }

  /** Gives the connection to this thread's {@code inTransaction}, until {@link #release}. */
  void reserve(Connection connection) {
    if (begun.containsValue(Thread.currentThread())) {
      throw new IllegalStateException(
          "inTransaction cannot be called inside another of the run's transactions");
    }
    if (!RESERVED.add(connection)) {
      throw new IllegalStateException(
          "another thread's inTransaction is using this connection: give each attempt its own");
    }
    working.add(Thread.currentThread());
  }

  void release(Connection connection) {
    working.remove(Thread.currentThread());
    RESERVED.remove(connection);
  }

  void requireMayCheckpointAlone() {
    if (working.contains(Thread.currentThread())) {
      throw new IllegalStateException(
          "this checkpoint would be saved even if the transaction rolled back:"
              + " use inTransaction(connection, checkpoint, work)");
    }
  }
}
