package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import taskbell.spi.ConnectionSource;

/** {@link Tasks} on a plain JDBC connection. */
final class ConnectionTasks extends ValidatingTasks implements JdbcTasks {
  private final Connection connection;
  private final WakeUps wakeUps;

  ConnectionTasks(TaskClient client, Connection connection) {
    super(client, new JdbcStore(new Source(connection, client.wakeUps), client.wakeUps));
    this.connection = connection;
    wakeUps = client.wakeUps;
  }

  @Override
  public void commit() throws SQLException {
    OpenTransactions.requireMayCommit(connection);
    if (!connection.getAutoCommit()) {
      rollBackIfAborted();
      connection.commit();
    }
    if (wakeUps.uncommitted.remove(connection)) {
      wakeUps.request();
    }
  }

  /** PostgreSQL's COMMIT would roll back too, but would report success. */
  private void rollBackIfAborted() throws SQLException {
    try {
      PostgresTransactions.requireNotAborted(connection);
    } catch (SQLException error) {
      try {
        connection.rollback();
      } catch (SQLException second) {
        error.addSuppressed(second);
      }
      throw error;
    }
  }

  private record Source(Connection connection, WakeUps wakeUps) implements ConnectionSource {
    @Override
    public <T> T withConnection(Statements<T> statements) throws SQLException {
      return statements.run(connection);
    }

    @Override
    public boolean hasTransaction() {
      return !isAutoCommit();
    }

    /** JDBC has no hook for a commit, so this relies on the commits that the library sees. */
    @Override
    public void afterCommit(Runnable wakeUp) {
      if (isAutoCommit()) {
        wakeUp.run();
      } else {
        wakeUps.uncommitted.add(connection);
        Run.current().ifPresent(run -> run.transactions.wakeAfterCommit(wakeUps));
      }
    }

    private boolean isAutoCommit() {
      try {
        return connection.getAutoCommit();
      } catch (SQLException closedSinceTheWrite) {
        return true;
      }
    }
  }
}
