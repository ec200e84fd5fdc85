package scripted;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentHashMap;

/** One attempt's connections, which actions name with {@code via}. Each opens when first used. */
final class Connections implements AutoCloseable {
  private static final JsonObject OTHER_URLS =
      JsonParser.parseString(System.getenv().getOrDefault("TEST_OTHER_DATABASES", "{}"))
          .getAsJsonObject();

  /** By task id. These outlive their attempts, as a pool's connections do. */
  private static final Map<String, Connection> KEPT = new ConcurrentHashMap<>();

  private final Map<String, Connection> opened = new HashMap<>();
  private final String taskId;

  Connections(String taskId) {
    this.taskId = taskId;
  }

  Connection get(String name) throws SQLException {
    Map<String, Connection> held = name.equals("kept") ? KEPT : opened;
    String key = name.equals("kept") ? taskId : name;
    if (!held.containsKey(key)) {
      Connection connection = connect(name);
      connection.setAutoCommit(name.equals("autocommit"));
      held.put(key, connection);
    }
    return held.get(key);
  }

  @Override
  public void close() throws SQLException {
    for (Connection connection : opened.values()) {
      connection.close();
    }
  }

  static List<String> query(Connection connection, String sql) throws SQLException {
    var rows = new ArrayList<String>();
    try (Statement statement = connection.createStatement()) {
      ResultSet found = statement.execute(sql) ? statement.getResultSet() : null;
      while (found != null && found.next()) {
        var row = new StringJoiner("|");
        for (int column = 1; column <= found.getMetaData().getColumnCount(); column++) {
          row.add(Objects.requireNonNullElse(found.getString(column), "NULL"));
        }
        rows.add(row.toString());
      }
    }
    return rows;
  }

  private static Connection connect(String name) throws SQLException {
    boolean isOther = OTHER_URLS.has(name);
    URI url =
        URI.create(isOther ? OTHER_URLS.get(name).getAsString() : System.getenv("TEST_DATABASE"));
    if (url.getScheme().equals("sqlite")) {
      return DriverManager.getConnection("jdbc:sqlite:" + url.getPath() + "?busy_timeout=60000");
    }
    String address = "//%s:%s%s?".formatted(url.getHost(), url.getPort(), url.getPath());
    String jdbcUrl =
        url.getScheme().startsWith("postgres")
            ? "jdbc:postgresql:" + address + postgresParameters(url)
            : "jdbc:mysql:%ssslMode=DISABLED&allowPublicKeyRetrieval=true&useAffectedRows=%s"
                .formatted(address, name.equals("other_count"));
    String[] account = url.getUserInfo().split(":", 2);
    return DriverManager.getConnection(jdbcUrl, account[0], account.length > 1 ? account[1] : "");
  }

  /** The URL may be PgBouncer's, which cannot keep named statements before its version 1.21. */
  private static String postgresParameters(URI url) {
    String given = url.getRawQuery() == null ? "" : "&" + url.getRawQuery();
    return "prepareThreshold=0" + given.replace("&search_path=", "&currentSchema=");
  }
}
