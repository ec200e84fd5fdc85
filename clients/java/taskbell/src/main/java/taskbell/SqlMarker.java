package taskbell;

import static java.lang.System.Logger.Level.DEBUG;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.sql.SQLException;

/** Marks a run with the server's statements, and finds out why a mark was refused. */
final class SqlMarker implements Marker {
  private static final String OTHER_DATABASE = "the connection is not to the app's database: ";
  private static final String ENDED_EARLY =
      "the run's transaction ended before its mark, so its first writes may have been committed or"
          + " lost: do not commit, roll back or change a table in it, nor ignore a deadlock";

  private final Attempt attempt;
  private final Run run;
  private final RemoteLink link;

  SqlMarker(Attempt attempt, Run run, RemoteLink link) {
    this.attempt = attempt;
    this.run = run;
    this.link = link;
  }

  @Override
  public End begin(Connection connection) throws SQLException {
    // On some engines, a statement that fails would spoil the transaction.
    if (!isOnAppsEngine(connection)) {
      return End.NOTHING;
    }
    savepoint().set(connection);
    MarkStatements statements = statements();
    if (!statements.has("begin")) {
      return End.NOTHING;
    }
    try {
      statements.execute("begin", connection, run, null);
    } catch (SQLException error) {
      Log.LOGGER.log(DEBUG, run + " could not announce its transaction", error);
      return End.NOTHING;
    }
    return statements.has("end")
        ? () -> statements.execute("end", connection, run, null)
        : End.NOTHING;
  }

  @Override
  public void requireSameTransaction(Connection connection) throws SQLException {
    if (!isOnAppsEngine(connection)) {
      return;
    }
    if (!savepoint().release(connection)) {
      // A commit looks the same as a rollback here, and a retry would repeat its writes.
      throw new GiveUp(ENDED_EARLY);
    }
    // A later mark in this transaction needs it again.
    savepoint().set(connection);
  }

  @Override
  public void mark(Connection connection, String statement, JsonElement value) throws SQLException {
    MarkStatements statements = statements();
    String engine = Engine.nameOf(connection);
    if (!engine.equals(statements.engine())) {
      throw new IllegalStateException(
          OTHER_DATABASE
              + "it is to %s, and the app uses %s".formatted(engine, statements.engine()));
    }
    try {
      if (statements.execute(statement, connection, run, value) != 1
          && statementsIfHeld().execute(statement, connection, run, value) != 1) {
        // The run may have been taken back since the first answer.
        statementsIfHeld();
        throw new IllegalStateException(
            OTHER_DATABASE + "it has no such run, so it is a replica or another app's");
      }
    } catch (SQLException error) {
      if (Engine.isMissingTable(error)) {
        throw new IllegalStateException(OTHER_DATABASE + error.getMessage(), error);
      }
      throw error;
    }
  }

  private Savepoint savepoint() {
    return new Savepoint("taskbell_" + run.fencingToken());
  }

  private boolean isOnAppsEngine(Connection connection) throws SQLException {
    return Engine.nameOf(connection).equals(statements().engine());
  }

  private MarkStatements statements() {
    try {
      return link.statements(() -> attempt.check() == null);
    } catch (Disconnected error) {
      throw attempt.cancelled("lost");
    }
  }

  /** Asks the server about the run, and throws unless this worker still holds it. */
  private MarkStatements statementsIfHeld() {
    JsonObject reply;
    try {
      reply = link.check(attempt.runId);
    } catch (Disconnected | GatewayException error) {
      throw attempt.cancelled("lost");
    }
    return switch (String.valueOf(Json.string(reply, "state"))) {
      case "held" -> new MarkStatements(reply.getAsJsonObject("statements"));
      case "completed" -> {
        run.transactions.committed(true);
        throw Transactions.alreadyCompleted();
      }
      case "cancelled" -> throw attempt.cancelled("cancelled");
      default -> throw attempt.cancelled("lost");
    };
  }
}
