package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.time.Duration;
import java.util.function.BooleanSupplier;
import taskbell.spi.LocalGateway;

/** Connects an attempt to the test kit instead of a server. */
final class LocalLink implements Link, Marker {
  private static final Duration LEASE = Duration.ofDays(365);

  private final LocalGateway gateway;

  LocalLink(LocalGateway gateway) {
    this.gateway = gateway;
  }

  void execute(Dispatcher dispatcher, JsonObject message) {
    dispatcher.handlerOf(message);
    long deadline = System.nanoTime() + LEASE.toNanos();
    dispatcher.execute(new Attempt(Json.string(message, "run_id"), deadline, this), message);
  }

  @Override
  public JsonObject call(String kind, JsonObject body) {
    return gateway.call(kind, body);
  }

  @Override
  public JsonObject callWithRetry(String kind, JsonObject body, BooleanSupplier isNeeded) {
    return call(kind, body);
  }

  @Override
  public Marker marker(Attempt attempt, Run run) {
    return this;
  }

  @Override
  public End begin(Connection connection) {
    return End.NOTHING;
  }

  @Override
  public void mark(Connection connection, String statement, JsonElement value) {
    call("mark", Json.object("statement", statement, "value", value));
  }

  @Override
  public void rolledBack() {
    call("rollback", Json.object());
  }
}
