package taskbell.test;

import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import java.sql.Connection;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import taskbell.spi.StepRow;

/** The checkpoints, steps and completions of a run, and which of them have been committed. */
final class Marks {
  private enum State {
    OPEN,
    /** Made on a connection whose commits are not seen. */
    UNWATCHED,
    COMMITTED
  }

  private record Mark(Connection connection, String statement, Object value, State state) {
    boolean isOpenOn(Connection other) {
      return state == State.OPEN && connection == other;
    }
  }

  private final List<Mark> marks = new ArrayList<>();

  /** The watched connections that have committed or rolled back since their last begin. */
  private final Set<Connection> ended = new HashSet<>();

  synchronized void clear() {
    marks.clear();
  }

  synchronized void begin(Connection connection) {
    ended.remove(connection);
  }

  synchronized boolean hasEnded(Connection connection) {
    return ended.contains(connection);
  }

  /** The connection is null for a checkpoint outside a transaction. */
  synchronized void add(Connection connection, String statement, JsonElement value) {
    put(connection, statement, value == null ? JsonNull.INSTANCE : value);
  }

  /** The connection is null for a step that a server would store. */
  synchronized void add(Connection connection, StepRow row) {
    put(connection, "step", row);
  }

  private void put(Connection connection, String statement, Object value) {
    State inTransaction = WatchedConnection.isWatched(connection) ? State.OPEN : State.UNWATCHED;
    State state = connection == null ? State.COMMITTED : inTransaction;
    marks.add(new Mark(connection, statement, value, state));
  }

  synchronized void commit(Connection connection) {
    ended.add(connection);
    marks.replaceAll(
        mark ->
            mark.isOpenOn(connection)
                ? new Mark(connection, mark.statement(), mark.value(), State.COMMITTED)
                : mark);
  }

  synchronized void rollBack(Connection connection) {
    ended.add(connection);
    marks.removeIf(mark -> mark.isOpenOn(connection));
  }

  /** A watched connection reports its own rollback. */
  synchronized void rollBackLastUnwatched() {
    if (!marks.isEmpty() && marks.get(marks.size() - 1).state() == State.UNWATCHED) {
      marks.remove(marks.size() - 1);
    }
  }

  List<JsonElement> committed(String statement, boolean trustsUnwatched) {
    return committed(statement, trustsUnwatched, JsonElement.class);
  }

  List<StepRow> committedSteps() {
    return committed("step", true, StepRow.class);
  }

  private synchronized <T> List<T> committed(
      String statement, boolean trustsUnwatched, Class<T> type) {
    return marks.stream()
        .filter(mark -> mark.statement().equals(statement) && mark.state() != State.OPEN)
        .filter(mark -> trustsUnwatched || mark.state() == State.COMMITTED)
        .map(mark -> type.cast(mark.value()))
        .toList();
  }
}
