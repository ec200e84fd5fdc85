package taskbell;

import com.google.gson.JsonElement;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.Predicate;
import taskbell.spi.EarlierWrites;
import taskbell.spi.RunControl;
import taskbell.spi.StepTransaction;

/** What one attempt saves: its checkpoints, its result, and the marks in its transactions. */
final class Transactions implements RunControl {
  interface Mark {
    void on(Transaction transaction) throws SQLException;
  }

  private static final String ENDED_EARLY =
      "the run's transaction ended before its mark, so its first writes may have been committed or"
          + " lost: do not commit, roll back or run DDL in it, nor ignore a deadlock";

  final Marker marker;
  final OpenTransactions open = new OpenTransactions();
  final StepGuard guard = new StepGuard();
  final EmptyTransactions empty;
  private final Attempt attempt;
  private final Values values;
  private final Set<WakeUps> pendingWakeUps = ConcurrentHashMap.newKeySet();
  private final Set<JoinedTransaction> joined = ConcurrentHashMap.newKeySet();
  private volatile Predicate<Object> checkpointHook = value -> false;
  private volatile Function<String, StepTransaction> stepHook = name -> null;
  private volatile JsonElement result;
  private volatile boolean isMarked;
  private volatile boolean isCompleted;
  private volatile Exception failedMark;

  Transactions(Attempt attempt, Marker marker, Values values) {
    this.attempt = attempt;
    this.marker = marker;
    this.values = values;
    empty = new EmptyTransactions(marker);
  }

  static IllegalStateException alreadyCompleted() {
    return new IllegalStateException("an earlier transaction has completed the run");
  }

  @Override
  public Transaction begin(Connection connection) throws SQLException {
    requireTransaction(connection);
    var transaction = new Transaction(this, attempt, connection, marker.begin(connection));
    open.add(transaction);
    return transaction;
  }

  @Override
  public void onCheckpoint(Predicate<Object> hook) {
    checkpointHook = hook;
  }

  @Override
  public void onStep(Function<String, StepTransaction> hook) {
    stepHook = hook;
  }

  /** The transaction that a framework has for the step, or null. */
  StepTransaction ofFramework(String step) {
    return stepHook.apply(step);
  }

  @Override
  public EarlierWrites beforeStep(Connection connection) {
    var savepoint = new StepSavepoint(guard);
    if (!empty.contains(connection)) {
      savepoint.set(connection);
    }
    return savepoint;
  }

  @Override
  public void afterStep(Connection connection) {
    empty.add(connection);
  }

  @Override
  public void requireOutsideStep() {
    guard.requireOutsideStep();
  }

  @Override
  public boolean isCompleted() {
    return isCompleted;
  }

  /** The {@code transaction} field of a successful result, or null. */
  String state() {
    if (isCompleted) {
      return "committed";
    }
    return isMarked ? "marked" : null;
  }

  /** Finds out whether the handler has committed a mark that was left to it. */
  void checkCompleted() {
    if (isMarked && !isCompleted && marker.hasCompleted()) {
      committed(true);
    }
  }

  /** Why the last mark failed, or null. A handler that catches this has still not succeeded. */
  Exception failedMark() {
    return failedMark != null ? failedMark : guard.lostWrites();
  }

  int commits() {
    return attempt.commits();
  }

  JsonElement result() {
    return result;
  }

  void setResult(Object value) {
    if (isCompleted) {
      throw new IllegalStateException("set the result before the run's transaction commits");
    }
    JsonElement json = encode("result", value, Limits.RESULT_BYTES);
    result = json.isJsonNull() ? null : json;
  }

  JsonElement encodeCheckpoint(Object value) {
    return encode("checkpoint", value, Limits.JSON_BYTES);
  }

  void checkpoint(Object value) {
    JsonElement json = encodeCheckpoint(value);
    requireOutsideStep();
    open.requireMayCheckpointAlone();
    if (!checkpointHook.test(json)) {
      empty.pauseFor(() -> attempt.checkpoint(json));
    }
  }

  JoinedTransaction join(Connection connection) throws SQLException {
    requireOutsideStep();
    open.reserve(connection);
    try {
      var transaction = new JoinedTransaction(begin(connection), () -> open.release(connection));
      joined.removeIf(JoinedTransaction::isClosed);
      joined.add(transaction);
      return transaction;
    } catch (Throwable error) {
      open.release(connection);
      throw error;
    }
  }

  /** Closes what the handler has left open, so that its connections can be used again. */
  void closeJoined() {
    joined.forEach(JoinedTransaction::close);
  }

  <E extends Exception> void execute(Connection connection, Run.Work<E> work, Mark mark)
      throws SQLException, E {
    open.reserve(connection);
    try {
      workAndCommit(connection, work, mark, () -> false);
    } finally {
      open.release(connection);
    }
  }

  /** After an error it rolls back, unless {@code undoWork} has undone the work alone. */
  <E extends Exception> void workAndCommit(
      Connection connection, Run.Work<E> work, Mark mark, BooleanSupplier undoWork)
      throws SQLException, E {
    boolean restoresAutoCommit = connection.getAutoCommit();
    connection.setAutoCommit(false);
    // Without `begin`, this only rolls back what the handler wrote before the call.
    var transaction = new Transaction(this, attempt, connection, Marker.End.NOTHING);
    boolean committed = false;
    try {
      requireUnfinished();
      transaction = begin(connection);
      work.run();
      mark.on(transaction);
      connection.commit();
      committed = true;
    } catch (Throwable error) {
      transaction.deferInterrupts();
      if (!undoWork.getAsBoolean()) {
        // Turning auto-commit on would commit whatever was not rolled back.
        restoresAutoCommit &= transaction.rollBack(error::addSuppressed);
      }
      throw error;
    } finally {
      // This comes before `end`, which lets interrupts through again.
      transaction.releaseConnection();
      if (restoresAutoCommit) {
        restoreAutoCommit(connection);
      }
      transaction.end(committed);
    }
  }

  void mark(Connection connection, Run.Work<SQLException> statements) throws SQLException {
    try {
      requireTransaction(connection);
      requireUnfinished();
      if (!marker.isSameTransaction(connection)) {
        // A commit looks the same as a rollback here, and a retry would repeat its writes.
        throw new GiveUp(ENDED_EARLY);
      }
      statements.run();
      // The mark may have waited for a lock.
      requireUnfinished();
    } catch (SQLException | RuntimeException error) {
      failedMark = error;
      throw error;
    }
    failedMark = null;
  }

  void markedComplete() {
    isMarked = true;
  }

  void committed(boolean completesRun) {
    isCompleted |= completesRun;
    wakeServers();
  }

  /** Wakes the servers at the next commit that is seen here, or when the handler ends. */
  void wakeAfterCommit(WakeUps wakeUps) {
    pendingWakeUps.add(wakeUps);
  }

  void wakeServers() {
    for (WakeUps wakeUps : pendingWakeUps) {
      pendingWakeUps.remove(wakeUps);
      wakeUps.request();
    }
  }

  private void requireUnfinished() {
    if (isCompleted) {
      throw alreadyCompleted();
    }
    guard.requireMayGoOn();
    if (!guard.hasStartedOnce() || !attempt.isLeased()) {
      attempt.throwIfCancelled();
    }
  }

  private static void requireTransaction(Connection connection) throws SQLException {
    if (connection.getAutoCommit()) {
      throw new IllegalStateException(
          "the connection is in auto-commit mode, so it has no transaction to mark the run in");
    }
  }

  private static void restoreAutoCommit(Connection connection) {
    try {
      connection.setAutoCommit(true);
    } catch (SQLException error) {
      // The transaction is over, and this must not hide how it ended.
      Log.LOGGER.log(System.Logger.Level.DEBUG, "could not turn auto-commit back on", error);
    }
  }

  private JsonElement encode(String name, Object value, int maxBytes) {
    JsonElement json = values.encode(name, value);
    try {
      Checks.json(name, json, maxBytes);
    } catch (IllegalArgumentException error) {
      throw new GiveUp("the " + name + " was refused: " + error.getMessage());
    }
    return json;
  }
}
