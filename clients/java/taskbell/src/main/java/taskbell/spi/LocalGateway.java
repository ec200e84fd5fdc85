package taskbell.spi;

import com.google.gson.JsonObject;

/** Replaces the server for a run in a test. */
@FunctionalInterface
public interface LocalGateway {
  /**
   * Answers one of the gateway protocol's messages. A mark runs no SQL, and arrives as a message
   * too: {@code mark}, with {@code statement} and {@code value}, and then {@code rollback} if its
   * transaction is known not to have committed.
   */
  JsonObject call(String kind, JsonObject body);
}
