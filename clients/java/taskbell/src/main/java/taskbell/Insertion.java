package taskbell;

import com.google.gson.JsonParser;
import java.sql.SQLException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import taskbell.spi.NewTask;

/**
 * Inserts tasks with few statements, in the given order, since ordered tasks run in it. On MySQL
 * and SQLite, a taken id shows as a duplicate key: INSERT IGNORE would hide other errors, and an
 * upsert's row count depends on the driver's settings.
 */
final class Insertion {
  private record Row(String id, Instant due, boolean isDebounced, List<Object> values) {}

  private static final String INSERT =
      "INSERT INTO Task (id, type, cronString, timeZoneId, nextTriggerTime, createTime, dataMap, "
          + "contextMap, options, mutexId, canaryVersion, priority, groupId, debounceUntil) VALUES ";
  private static final String VALUES = "(?, ?, ?, ?, %1$s, %1$s, ?, ?, ?, ?, ?, ?, ?, %1$s)";
  private static final String SKIP_TAKEN = " ON CONFLICT (id) DO NOTHING RETURNING id";
  private static final int MAX_ROWS = 500;

  /** In UTF-8 and escaped, this is still under the smallest default packet limit, of 4 MiB. */
  private static final int MAX_CHARS = 512 << 10;

  private final Database database;
  private final Set<String> created = new HashSet<>();
  private boolean isDueSoon;

  Insertion(Database database) {
    this.database = database;
  }

  /** Returns the ids that were free. */
  Set<String> insert(List<NewTask> tasks) throws SQLException {
    // This can refuse a time, so it comes before any write.
    List<Row> rows = tasks.stream().map(this::row).toList();
    int start = 0;
    int chars = 0;
    var ids = new HashSet<String>();
    for (int end = 1; end <= rows.size(); end++) {
      chars += rows.get(end - 1).values().stream().mapToInt(v -> String.valueOf(v).length()).sum();
      ids.add(rows.get(end - 1).id());
      boolean isLast =
          end == rows.size() || !mayShareStatement(rows.get(end), rows.get(start), ids);
      if (isLast || end - start == MAX_ROWS || chars >= MAX_CHARS) {
        insertBatch(rows.subList(start, end));
        start = end;
        chars = 0;
        ids.clear();
      }
    }
    return created;
  }

  /** Whether a new task needs a wake-up. */
  boolean isDueSoon() {
    return isDueSoon;
  }

  /** PostgreSQL refuses an upsert that would change a row twice. */
  private boolean mayShareStatement(Row next, Row first, Set<String> ids) {
    return next.isDebounced() == first.isDebounced()
        && !(database.engine() == Engine.POSTGRES && ids.contains(next.id()));
  }

  private void insertBatch(List<Row> rows) throws SQLException {
    if (database.engine() == Engine.POSTGRES && !rows.get(0).isDebounced()) {
      insertSkippingTaken(rows);
      return;
    }
    if (tryInsert(rows) || rows.size() == 1) {
      return;
    }
    Set<String> taken = findTaken(rows);
    List<Row> rest = rows.stream().filter(row -> !taken.contains(row.id())).toList();
    if (!rest.isEmpty() && (taken.isEmpty() || !tryInsert(rest))) {
      // The transaction's snapshot does not show the row that is in the way.
      for (Row row : rest) {
        tryInsert(List.of(row));
      }
    }
  }

  private void insertSkippingTaken(List<Row> rows) throws SQLException {
    try {
      Set<String> free = database.select(statement(rows) + SKIP_TAKEN, values(rows));
      rows.stream().filter(row -> free.contains(row.id())).forEach(this::noteSaved);
    } catch (SQLException error) {
      if (database.snapshot() == null || !PostgresTransactions.isSerializationFailure(error)) {
        throw error;
      }
      if (rows.size() == 1) {
        // Only a duplicate key tells a task that is newer than the snapshot from other conflicts.
        tryInsert(rows);
      } else {
        insertSkippingTaken(rows.subList(0, rows.size() / 2));
        insertSkippingTaken(rows.subList(rows.size() / 2, rows.size()));
      }
    }
  }

  /**
   * The snapshot may show a task that has since been deleted, so a locking read confirms each.
   * Locking all the ids at once would lock the gaps of the free ones, and deadlock other inserts.
   */
  private Set<String> findTaken(List<Row> rows) throws SQLException {
    Set<String> seen = selectIds(rows.stream().map(Row::id).toList(), "");
    String latest = database.engine().latest;
    return seen.isEmpty() || latest.isEmpty() ? seen : selectIds(List.copyOf(seen), latest);
  }

  private Set<String> selectIds(List<String> ids, String suffix) throws SQLException {
    return database.select("SELECT id FROM Task WHERE id IN " + tuple(ids.size()) + suffix, ids);
  }

  private boolean tryInsert(List<Row> rows) throws SQLException {
    boolean isDebounced = rows.get(0).isDebounced();
    String upsert = isDebounced ? Debounce.upsert(database.engine()) : "";
    try {
      database.update(statement(rows) + upsert, values(rows));
    } catch (SQLException error) {
      if (!isDebounced && database.engine().isTakenId(error)) {
        return false;
      }
      throw error;
    }
    rows.forEach(this::noteSaved);
    return true;
  }

  private void noteSaved(Row row) {
    if (!row.isDebounced()) {
      created.add(row.id());
    }
    isDueSoon |= WakeUps.isNeeded(row.due(), database.now());
  }

  private String statement(List<Row> rows) {
    String one = VALUES.formatted(database.engine().timeParameter());
    return INSERT + String.join(", ", Collections.nCopies(rows.size(), one));
  }

  private static List<Object> values(List<Row> rows) {
    var values = new ArrayList<>();
    rows.forEach(row -> values.addAll(row.values()));
    return values;
  }

  private Row row(NewTask task) {
    Schedule schedule = task.schedule();
    Instant due = schedule.dueAt(database.now()).orElse(null);
    // Without a time, a child is linked to its parents even while its type is on hold.
    if (due != null && !due.isAfter(database.now().plusMillis(1)) && hasParents(task)) {
      due = null;
    }
    Instant bound =
        task.isDebounced() ? Times.inRange("maxWait", database.now().plus(task.maxWait())) : null;
    List<Object> values =
        Arrays.asList(
            task.id(),
            task.type(),
            schedule.cronString().orElse(null),
            schedule.zone(),
            database.column(due),
            database.column(database.now()),
            task.data(),
            task.context(),
            task.options(),
            task.mutex(),
            task.canary(),
            task.priority(),
            task.group(),
            database.column(bound));
    return new Row(task.id(), due, task.isDebounced(), values);
  }

  private static boolean hasParents(NewTask task) {
    return task.options() != null
        && JsonParser.parseString(task.options()).getAsJsonObject().has("after");
  }

  private static String tuple(int size) {
    return "(" + String.join(", ", Collections.nCopies(size, "?")) + ")";
  }
}
