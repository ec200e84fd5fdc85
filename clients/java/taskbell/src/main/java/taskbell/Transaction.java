package taskbell;

import static java.lang.System.Logger.Level.WARNING;

import com.google.gson.JsonElement;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.function.Consumer;
import taskbell.spi.RunTransaction;
import taskbell.spi.StepRow;

/** A run's part in one transaction. Only one thread uses it. */
final class Transaction implements RunTransaction {
  final Transactions owner;
  private final Connection connection;
  private final Attempt attempt;
  private Marker.End end;
  private Runnable allowInterrupts;
  private boolean isMarked;
  private int commitsBeforeMark;
  private boolean completesRun;
  private boolean hasEnded;

  Transaction(Transactions owner, Attempt attempt, Connection connection, Marker.End end) {
    this.owner = owner;
    this.attempt = attempt;
    this.connection = connection;
    this.end = end;
  }

  @Override
  public void complete() throws SQLException {
    mark(() -> owner.marker.mark(connection, "complete", owner.result()));
    owner.markedComplete();
    completesRun = true;
  }

  @Override
  public void checkpoint(Object value) throws SQLException {
    JsonElement json = owner.encodeCheckpoint(value);
    mark(() -> owner.marker.mark(connection, "checkpoint", json));
  }

  @Override
  public void step(StepRow row) throws SQLException {
    mark(() -> owner.marker.step(connection, row));
  }

  @Override
  public void deferInterrupts() {
    if (allowInterrupts == null && !hasEnded) {
      allowInterrupts = attempt.deferInterrupts();
    }
  }

  @Override
  public void releaseConnection() {
    deferInterrupts();
    Marker.End once = end;
    end = Marker.End.NOTHING;
    try {
      once.run();
    } catch (SQLException | RuntimeException error) {
      abort(error);
    }
  }

  @Override
  public void end(boolean committed) {
    if (!hasEnded) {
      if (committed) {
        if (isMarked && !completesRun) {
          attempt.countCommit(commitsBeforeMark);
        }
        owner.committed(completesRun);
      } else if (isMarked) {
        owner.marker.rolledBack();
      }
      release();
    }
  }

  /** Ends the run's part, whatever becomes of the transaction. */
  void release() {
    releaseConnection();
    hasEnded = true;
    owner.open.remove(this);
    allowInterrupts.run();
  }

  /** False if the rollback fails. Throwing that error would hide the reason for the rollback. */
  boolean rollBack(Consumer<Exception> onError) {
    deferInterrupts();
    try {
      if (!connection.getAutoCommit()) {
        connection.rollback();
      }
      return true;
    } catch (SQLException | RuntimeException error) {
      onError.accept(error);
      abort(error);
      return false;
    }
  }

  private void mark(Run.Work<SQLException> statements) throws SQLException {
    deferInterrupts();
    commitsBeforeMark = attempt.commits();
    owner.mark(connection, statements);
    isMarked = true;
  }

  /**
   * Closes the physical connection. Its next user must neither commit this run's writes nor be
   * taken for this run by a server.
   */
  private void abort(Exception cause) {
    try {
      if (!connection.isClosed()) {
        Log.LOGGER.log(WARNING, "closing a connection whose transaction did not end: " + cause);
        connection.abort(Runnable::run);
      }
    } catch (SQLException | RuntimeException error) {
      Log.LOGGER.log(WARNING, "could not close the connection: " + error);
    }
  }
}
