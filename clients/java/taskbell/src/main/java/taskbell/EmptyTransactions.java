package taskbell;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;

/**
 * The SQLite transactions that follow an attempt's steps. The driver begins one right after each
 * commit. With {@code transaction_mode=IMMEDIATE} it has the write lock, which a server needs too.
 */
final class EmptyTransactions {
  private record Begun(Connection connection, Thread thread, long changes) {
    boolean isEmpty() {
      try {
        return thread == Thread.currentThread()
            && !connection.isClosed()
            && !connection.getAutoCommit()
            && changesOf(connection) == changes;
      } catch (SQLException unusable) {
        return false;
      }
    }
  }

  private final List<Begun> begun = new CopyOnWriteArrayList<>();
  private final Marker marker;

  EmptyTransactions(Marker marker) {
    this.marker = marker;
  }

  void add(Connection connection) {
    Thread thread = Thread.currentThread();
    begun.removeIf(old -> old.connection == connection || old.thread == thread && !old.isEmpty());
    try {
      if (Engine.nameOf(connection).equals("sqlite") && !connection.getAutoCommit()) {
        begun.add(new Begun(connection, thread, changesOf(connection)));
      }
    } catch (SQLException error) {
      Log.LOGGER.log(System.Logger.Level.DEBUG, "could not follow a step's connection", error);
    }
  }

  boolean contains(Connection connection) {
    return begun.stream().anyMatch(one -> one.connection == connection && one.isEmpty());
  }

  /** Ends this thread's empty transactions during a call that makes a server write. */
  <T> T pauseFor(Supplier<T> call) {
    Connection connection =
        begun.stream().filter(Begun::isEmpty).map(Begun::connection).findFirst().orElse(null);
    if (connection == null) {
      return call.get();
    }
    try {
      connection.setAutoCommit(true);
      try {
        return pauseFor(call);
      } finally {
        resume(connection);
      }
    } catch (SQLException error) {
      throw new DatabaseException(error);
    }
  }

  void pauseFor(Runnable call) {
    pauseFor(
        () -> {
          call.run();
          return null;
        });
  }

  private void resume(Connection connection) throws SQLException {
    try {
      connection.setAutoCommit(false);
      // A framework's transaction is joined already, and its mark looks for the savepoint.
      marker.begin(connection).run();
    } catch (SQLException error) {
      // The driver would report a transaction, and commit each write alone.
      connection.unwrap(Connection.class).close();
      throw error;
    }
  }

  private static long changesOf(Connection connection) throws SQLException {
    try (Statement sql = connection.createStatement();
        ResultSet row = sql.executeQuery("SELECT total_changes()")) {
      row.next();
      return row.getLong(1);
    }
  }
}
