package taskbell.spi;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;

/** Replaces the server, and the SQL of marks, for a run in a test. */
public interface LocalGateway {
  /** Answers one of the gateway protocol's messages. */
  JsonObject call(String kind, JsonObject body);

  void begin(Connection connection);

  /** False if the connection is known to have committed or rolled back since {@link #begin}. */
  boolean isSameTransaction(Connection connection);

  /** Whether a completion is known to have committed. */
  boolean hasCompleted();

  /**
   * Takes the place of the statement {@code complete} or {@code checkpoint}. The value may be null.
   * Returns false if the run has been taken back.
   */
  boolean mark(Connection connection, String statement, JsonElement value);

  /** Like {@link #mark}, for the statements that store a step. */
  boolean step(Connection connection, StepRow row);

  /** Reports that the last mark's transaction did not commit. */
  void rolledBack();
}
