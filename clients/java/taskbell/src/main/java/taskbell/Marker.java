package taskbell;

import com.google.gson.JsonElement;
import java.sql.Connection;
import java.sql.SQLException;
import taskbell.spi.StepRow;

/** Runs the protocol's statements for one attempt. */
interface Marker {
  /** Undoes {@code begin}. */
  interface End {
    End NOTHING = () -> {};

    void run() throws SQLException;
  }

  End begin(Connection connection) throws SQLException;

  /** False if the transaction that {@link #begin} ran in has been committed or rolled back. */
  boolean isSameTransaction(Connection connection) throws SQLException;

  /** Runs {@code complete} or {@code checkpoint}, and throws unless it marks the run. */
  void mark(Connection connection, String statement, JsonElement value) throws SQLException;

  /** Like {@link #mark}, but stores a step. */
  void step(Connection connection, StepRow row) throws SQLException;

  /** Whether a completion is known to have committed. */
  boolean hasCompleted();

  /** Whether a server may be unable to write while one of the handler's transactions is open. */
  default boolean hasOneWriter() {
    return false;
  }

  /** Reports that the last mark's transaction did not commit. */
  default void rolledBack() {}
}
