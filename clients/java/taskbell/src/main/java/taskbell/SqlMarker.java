package taskbell;

import static java.lang.System.Logger.Level.DEBUG;
import static java.lang.System.Logger.Level.WARNING;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.concurrent.atomic.AtomicBoolean;
import taskbell.spi.StepRow;

/** Marks a run with the server's statements, and finds out why a mark was refused. */
final class SqlMarker implements Marker {
  private static final String OTHER_DATABASE = "the connection is not to the app's database: ";
  private static final String LEASE_RENEWED =
      "under REPEATABLE READ or SERIALIZABLE, PostgreSQL refuses the run's mark if its lease was"
          + " renewed after the transaction's snapshot: use READ COMMITTED";
  private static final AtomicBoolean HAS_WARNED = new AtomicBoolean();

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
    Connection driver = unwrap(connection);
    if (isPostgres()) {
      PostgresTransactions.tag(driver, transactionName());
    } else {
      savepoint().set(driver);
    }
    MarkStatements statements = statements();
    if (!statements.has("begin")) {
      return End.NOTHING;
    }
    try {
      statements.execute("begin", driver, run, null);
    } catch (SQLException error) {
      if (isPostgres()) {
        // The error has aborted the transaction, so the handler cannot go on.
        throw error;
      }
      var level = HAS_WARNED.getAndSet(true) ? DEBUG : WARNING;
      Log.LOGGER.log(level, "a server cannot end a transaction if the worker freezes: " + error);
      return End.NOTHING;
    }
    return statements.has("end") ? () -> statements.execute("end", driver, run, null) : End.NOTHING;
  }

  @Override
  public boolean isSameTransaction(Connection connection) throws SQLException {
    if (!isOnAppsEngine(connection)) {
      return true;
    }
    Connection driver = unwrap(connection);
    if (isPostgres()) {
      return PostgresTransactions.hasTag(driver, transactionName());
    }
    if (!savepoint().release(driver)) {
      return false;
    }
    // In Spring, a listener may ask for another mark just before the commit.
    savepoint().set(driver);
    return true;
  }

  @Override
  public void mark(Connection connection, String statement, JsonElement value) throws SQLException {
    mark(connection, statement, value, null);
  }

  private void mark(Connection connection, String statement, JsonElement value, StepRow step)
      throws SQLException {
    MarkStatements statements = statements();
    String engine = Engine.nameOf(connection);
    if (!engine.equals(statements.engine())) {
      throw new IllegalStateException(
          OTHER_DATABASE
              + "it is to %s, and the app uses %s".formatted(engine, statements.engine()));
    }
    Connection driver = unwrap(connection);
    try {
      if (statements.execute(statement, driver, run, value, step) != 1
          && statementsIfHeld().execute(statement, driver, run, value, step) != 1) {
        // The run may have been taken back since the first answer.
        statementsIfHeld();
        throw new IllegalStateException(
            run.transactions.state() != null
                ? "this transaction has completed the run already, or is in another database"
                : OTHER_DATABASE + "it has no such run, so it is a replica or another app's");
      }
    } catch (SQLException error) {
      if (Engine.isMissingTable(error)) {
        throw new IllegalStateException(OTHER_DATABASE + error.getMessage(), error);
      }
      if (isPostgres() && PostgresTransactions.isSerializationFailure(error)) {
        // The same error comes if the run has been taken back, or its task deleted.
        statementsIfHeld();
        throw PostgresTransactions.explain(LEASE_RENEWED, error);
      }
      throw error;
    }
  }

  @Override
  public void step(Connection connection, StepRow row) throws SQLException {
    if (!statements().has("step")) {
      throw new IllegalStateException("the server is too old to store a step");
    }
    mark(connection, "step", null, row);
    statements().execute("insert_step", unwrap(connection), run, row.value(), row);
  }

  @Override
  public boolean hasOneWriter() {
    return statements().engine().equals("sqlite");
  }

  @Override
  public boolean hasCompleted() {
    try {
      return "completed".equals(Json.string(link.check(attempt), "state"));
    } catch (Disconnected | GatewayException error) {
      return false;
    }
  }

  /**
   * The driver's own connection. A framework may have returned the pool's before {@code end}, and a
   * pool's SQL parser, such as Druid's, does not accept the protocol's statements.
   */
  private static Connection unwrap(Connection connection) throws SQLException {
    return connection.unwrap(Connection.class);
  }

  private Savepoint savepoint() {
    return new Savepoint(transactionName());
  }

  private String transactionName() {
    return "taskbell_" + run.fencingToken();
  }

  private boolean isPostgres() {
    return statements().engine().equals("postgres");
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
      reply = link.check(attempt);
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
