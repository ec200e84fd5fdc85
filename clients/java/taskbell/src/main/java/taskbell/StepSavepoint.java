package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Map;
import taskbell.spi.EarlierWrites;

/** Keeps a transaction's earlier writes if a step's work fails. */
final class StepSavepoint implements EarlierWrites {
  private static final Savepoint SAVEPOINT = new Savepoint("taskbell_step");

  /** Each fails in a transaction that has read or written, and leaves it as it is. */
  private static final Map<String, String> PROBES =
      Map.of("mysql", "SET TRANSACTION READ WRITE", "sqlite", "PRAGMA wal_checkpoint");

  private final StepGuard guard;
  private boolean mayHaveWrites;

  /** Null unless the savepoint is set. */
  private Connection driver;

  StepSavepoint(StepGuard guard) {
    this.guard = guard;
  }

  void set(Connection connection) {
    try {
      Connection unwrapped = connection.unwrap(Connection.class);
      // A test may use any database.
      String probe = PROBES.get(Engine.nameOf(connection));
      mayHaveWrites =
          probe != null
              ? fails(unwrapped, probe)
              : PostgresTransactions.isIn(connection) && hasWritesOnPostgres(connection);
      if (mayHaveWrites || probe == null) {
        SAVEPOINT.set(unwrapped);
        driver = unwrapped;
      }
    } catch (SQLException error) {
      Log.LOGGER.log(System.Logger.Level.DEBUG, "could not set a savepoint for a step", error);
    }
  }

  @Override
  public boolean restore() {
    try {
      if (driver != null) {
        SAVEPOINT.rollBackTo(driver);
        guard.undidStep();
      }
      return driver != null;
    } catch (SQLException transactionHasEnded) {
      return false;
    }
  }

  @Override
  public void rolledBack(Throwable cause) {
    if (mayHaveWrites) {
      guard.loseWrites(cause);
    }
  }

  private boolean hasWritesOnPostgres(Connection connection) {
    try {
      return PostgresTransactions.hasWrites(connection, guard.hasUndoneStep());
    } catch (SQLException aborted) {
      return true;
    }
  }

  private static boolean fails(Connection connection, String probe) {
    try (Statement sql = connection.createStatement()) {
      sql.execute(probe);
      return false;
    } catch (SQLException inProgress) {
      return true;
    }
  }
}
