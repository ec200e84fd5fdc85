package taskbell.spring;

import static org.springframework.transaction.support.TransactionSynchronizationManager.getResource;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isActualTransactionActive;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isCurrentTransactionReadOnly;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isSynchronizationActive;
import static org.springframework.transaction.support.TransactionSynchronizationManager.registerSynchronization;

import java.sql.Connection;
import java.sql.SQLException;
import javax.sql.DataSource;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.UncategorizedSQLException;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.jdbc.datasource.DataSourceUtils;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.jdbc.support.SQLExceptionSubclassTranslator;
import org.springframework.transaction.support.TransactionSynchronization;
import taskbell.spi.ConnectionSource;

/** The DataSource that has Taskbell's tables, and the current thread's transaction on it. */
final class AppDatabase implements ConnectionSource {
  private final DataSource dataSource;

  AppDatabase(DataSource given) {
    // Transaction managers bind their connection to this proxy's target.
    dataSource =
        given instanceof TransactionAwareDataSourceProxy proxy
            ? proxy.getTargetDataSource()
            : given;
  }

  /**
   * Whether this thread is in a transaction, on any database. In a listener that runs after the
   * commit, Spring still has the transaction's connection, but no longer its synchronization.
   */
  static boolean isInTransaction() {
    return isActualTransactionActive() && isSynchronizationActive();
  }

  static boolean isInWritableTransaction() {
    return isInTransaction() && !isCurrentTransactionReadOnly();
  }

  static IllegalStateException otherDatabase(String remedy) {
    return new IllegalStateException(
        "the current transaction is not on the DataSource that has Taskbell's tables. Mark the"
            + " right one with @TaskbellDataSource, or "
            + remedy);
  }

  static DataAccessException translate(SQLException error) {
    var known = new SQLExceptionSubclassTranslator().translate("Taskbell", null, error);
    return known != null ? known : new UncategorizedSQLException("Taskbell", null, error);
  }

  /** The holder of the connection, if this thread has a transaction on this database, or null. */
  ConnectionHolder transaction() throws SQLException {
    // In another database's transaction, JdbcTemplate binds an auto-commit connection to this one.
    return getResource(dataSource) instanceof ConnectionHolder holder
            && !holder.getConnection().getAutoCommit()
        ? holder
        : null;
  }

  boolean is(Object other) {
    return other == dataSource;
  }

  @Override
  public boolean hasTransaction() {
    return isInTransaction();
  }

  @Override
  public <T> T withConnection(Statements<T> statements) {
    try {
      return isInTransaction() ? join(statements) : runAlone(statements);
    } catch (SQLException error) {
      throw translate(error);
    }
  }

  @Override
  public void afterCommit(Runnable action) {
    if (!isInTransaction()) {
      action.run();
      return;
    }
    registerSynchronization(
        new TransactionSynchronization() {
          @Override
          public void afterCompletion(int status) {
            if (status == STATUS_COMMITTED) {
              action.run();
            }
          }
        });
  }

  private <T> T join(Statements<T> statements) throws SQLException {
    ConnectionHolder holder = transaction();
    if (holder == null) {
      throw otherDatabase("call Tasks outside this transaction");
    }
    if (isCurrentTransactionReadOnly()) {
      throw new IllegalStateException("Tasks writes, but the current transaction is read-only");
    }
    return statements.run(holder.getConnection());
  }

  private <T> T runAlone(Statements<T> statements) throws SQLException {
    if (isActualTransactionActive()) {
      // The thread's transaction is over, and nothing would commit a write on its connection.
      try (Connection connection = dataSource.getConnection()) {
        return runAndCommit(statements, connection);
      }
    }
    // A transaction manager can be told not to synchronize. It still binds its connection.
    ConnectionHolder unsynchronized = isSynchronizationActive() ? null : transaction();
    if (unsynchronized != null) {
      return statements.run(unsynchronized.getConnection());
    }
    Connection connection = DataSourceUtils.getConnection(dataSource);
    try {
      return runAndCommit(statements, connection);
    } finally {
      DataSourceUtils.releaseConnection(connection, dataSource);
    }
  }

  /** A pool may hand out connections with auto-commit off. */
  private static <T> T runAndCommit(Statements<T> statements, Connection connection)
      throws SQLException {
    if (connection.getAutoCommit()) {
      return statements.run(connection);
    }
    try {
      T result = statements.run(connection);
      connection.commit();
      return result;
    } catch (SQLException | RuntimeException error) {
      try {
        connection.rollback();
      } catch (SQLException second) {
        error.addSuppressed(second);
      }
      throw error;
    }
  }
}
