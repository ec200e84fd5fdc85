package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import taskbell.spi.LocalGateway;
import taskbell.spi.Outcome;
import taskbell.spi.StepRow;

/** Connects an attempt to the test kit instead of a server. */
final class LocalLink implements Link {
  private static final Duration LEASE = Duration.ofDays(365);

  private final LocalGateway gateway;

  LocalLink(LocalGateway gateway) {
    this.gateway = gateway;
  }

  Outcome execute(Dispatcher dispatcher, JsonObject message) {
    // A missing handler is a mistake in the test, so it throws here and does not fail the run.
    dispatcher.handlerOf(message);
    long deadline = System.nanoTime() + LEASE.toNanos();
    var attempt = new Attempt(Json.string(message, "run_id"), deadline, this);
    return dispatcher.execute(attempt, message, () -> {});
  }

  @Override
  public JsonObject call(String kind, JsonObject body) {
    return gateway.call(kind, body);
  }

  @Override
  public CompletableFuture<JsonObject> send(String kind, JsonObject body) {
    return CompletableFuture.completedFuture(call(kind, body));
  }

  @Override
  public JsonObject callWithRetry(String kind, JsonObject body, BooleanSupplier isNeeded) {
    return call(kind, body);
  }

  @Override
  public Marker marker(Attempt attempt, Run run) {
    return new LocalMarker(gateway, attempt);
  }

  private record LocalMarker(LocalGateway gateway, Attempt attempt) implements Marker {
    @Override
    public End begin(Connection connection) {
      gateway.begin(connection);
      return End.NOTHING;
    }

    @Override
    public boolean isSameTransaction(Connection connection) throws SQLException {
      PostgresTransactions.requireNotAborted(connection);
      return gateway.isSameTransaction(connection);
    }

    @Override
    public boolean hasCompleted() {
      return gateway.hasCompleted();
    }

    @Override
    public void mark(Connection connection, String statement, JsonElement value) {
      if (hasCompleted()) {
        throw Transactions.alreadyCompleted();
      }
      if (!gateway.mark(connection, statement, value)) {
        throw attempt.cancelled("lost");
      }
    }

    @Override
    public void step(Connection connection, StepRow row) {
      if (!gateway.step(connection, row)) {
        throw attempt.cancelled("lost");
      }
    }

    @Override
    public void rolledBack() {
      gateway.rolledBack();
    }
  }
}
