package taskbell;

import com.google.gson.JsonObject;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;

/** What an attempt needs from a server. A call throws {@link GatewayException} for an error. */
interface Link {
  /** Sends a message once, in the current session. */
  JsonObject call(String kind, JsonObject body) throws Disconnected;

  /** Like {@code call}, but does not wait for the reply. */
  CompletableFuture<JsonObject> send(String kind, JsonObject body);

  /**
   * Sends a message, and retries across sessions until it is answered, the link is closed or {@code
   * isNeeded} is false.
   */
  JsonObject callWithRetry(String kind, JsonObject body, BooleanSupplier isNeeded)
      throws Disconnected;

  Marker marker(Attempt attempt, Run run);
}
