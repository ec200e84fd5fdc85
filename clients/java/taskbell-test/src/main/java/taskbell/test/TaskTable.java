package taskbell.test;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import taskbell.TaskClient;

/** Reads the {@code Task} table. Times are read as text, which no driver moves to another zone. */
final class TaskTable extends ScheduledTasks {
  private interface Reader<T> {
    T read(ResultSet row) throws SQLException;
  }

  private static final int PAUSED = 2;
  private static final String QUERY =
      "SELECT id, type, dataMap, contextMap, options, %s AS created, "
          + "%s AS due, cronString, timeZoneId, mutexId, canaryVersion, "
          + "priority, groupId, status, "
          + "(SELECT value FROM TaskSetting WHERE name = 'column_time_zone') AS columnZone "
          + "FROM Task ORDER BY createTime, id";

  private final Connection connection;

  TaskTable(Connection connection, TaskClient client) {
    super(client);
    this.connection = connection;
  }

  @Override
  public List<ScheduledTask> all() {
    return query(QUERY.formatted(asText("createTime"), asText("nextTriggerTime")), TaskTable::read);
  }

  @Override
  public List<SentSignal> signals() {
    return query(
        "SELECT taskId, name, COALESCE(data, '{}') FROM TaskSignal ORDER BY id",
        row -> new SentSignal(row.getString(1), row.getString(2), row.getString(3)));
  }

  @Override
  Instant now() {
    String now =
        switch (product()) {
          case "PostgreSQL" -> "clock_timestamp()";
          case "SQLite" -> "strftime('%Y-%m-%d %H:%M:%f', 'now')";
          default -> "UTC_TIMESTAMP(6)";
        };
    return query("SELECT " + asText(now), row -> time(row.getString(1), ZoneOffset.UTC)).get(0);
  }

  /** MySQL's {@code createTime} has whole seconds. */
  @Override
  Duration precision() {
    return Duration.ofSeconds(1);
  }

  private String asText(String time) {
    return product().equals("PostgreSQL")
        ? "to_char(timezone('UTC', " + time + "), 'YYYY-MM-DD HH24:MI:SS.US')"
        : "CAST(" + time + " AS CHAR)";
  }

  private String product() {
    try {
      return connection.getMetaData().getDatabaseProductName();
    } catch (SQLException error) {
      throw unreadable(error);
    }
  }

  private <T> List<T> query(String sql, Reader<T> reader) {
    try (Statement statement = connection.createStatement();
        ResultSet rows = statement.executeQuery(sql)) {
      var values = new ArrayList<T>();
      while (rows.next()) {
        values.add(reader.read(rows));
      }
      return values;
    } catch (SQLException error) {
      throw unreadable(error);
    }
  }

  private static IllegalStateException unreadable(SQLException error) {
    return new IllegalStateException("cannot read Taskbell's tables: " + error.getMessage(), error);
  }

  private static ScheduledTask read(ResultSet row) throws SQLException {
    ZoneOffset zone = ZoneOffset.of(row.getString("columnZone"));
    return new ScheduledTask(
        row.getString("id"),
        row.getString("type"),
        row.getString("dataMap"),
        row.getString("contextMap"),
        row.getString("options"),
        time(row.getString("created"), zone),
        time(row.getString("due"), zone),
        row.getString("cronString"),
        row.getString("timeZoneId"),
        row.getString("mutexId"),
        row.getString("canaryVersion"),
        row.getInt("priority"),
        row.getString("groupId"),
        row.getInt("status") == PAUSED);
  }

  private static Instant time(String text, ZoneOffset zone) {
    if (text == null) {
      return null;
    }
    String iso = text.replace(' ', 'T');
    // SQLite's default for `createTime` is in UTC, and says so.
    return iso.endsWith("Z") ? Instant.parse(iso) : LocalDateTime.parse(iso).toInstant(zone);
  }
}
