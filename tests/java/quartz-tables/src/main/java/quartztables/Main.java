package quartztables;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Date;
import org.quartz.Scheduler;
import org.quartz.TriggerKey;
import org.quartz.TriggerUtils;
import org.quartz.impl.DirectSchedulerFactory;
import org.quartz.impl.jdbcjobstore.JobStoreTX;
import org.quartz.impl.jdbcjobstore.PostgreSQLDelegate;
import org.quartz.impl.matchers.GroupMatcher;
import org.quartz.simpl.SimpleThreadPool;
import org.quartz.spi.OperableTrigger;
import org.quartz.utils.ConnectionProvider;
import org.quartz.utils.DBConnectionManager;

/**
 * Has Quartz create and fill its tables, and prints the fire times that it plans for each trigger.
 * The scheduler "shop" stores job data as properties, and "legacy" serializes it.
 *
 * <p>The arguments are a JDBC URL and the tables' prefix.
 */
public final class Main {
  private static final int FIRE_TIMES = 80;

  private Main() {}

  private record Connections(String url) implements ConnectionProvider {
    boolean isPostgres() {
      return url.startsWith("jdbc:postgresql:");
    }

    @Override
    public Connection getConnection() throws SQLException {
      return DriverManager.getConnection(url);
    }

    @Override
    public void initialize() {}

    @Override
    public void shutdown() {}
  }

  /** Ends as a crash would, so that a job is still running in the tables. */
  public static void main(String[] args) {
    int status = 1;
    try {
      fill(new Connections(args[0]), args[1]);
      status = 0;
    } catch (Exception e) {
      e.printStackTrace();
    } finally {
      Runtime.getRuntime().halt(status);
    }
  }

  private static void fill(Connections connections, String prefix) throws Exception {
    createTables(connections, prefix);
    DBConnectionManager.getInstance().addConnectionProvider("tables", connections);
    Triggers.addSerialized(scheduler(connections, "legacy", prefix, false));
    Scheduler shop = scheduler(connections, "shop", prefix, true);
    Triggers.addSchedules(shop);
    Triggers.addStates(shop);
    // Only the job that never ends may be left running.
    while (count(connections, prefix + "FIRED_TRIGGERS") > 1) {
      Thread.sleep(20);
    }
    for (TriggerKey key : shop.getTriggerKeys(GroupMatcher.anyGroup())) {
      StringBuilder line = new StringBuilder(key.getName());
      // This version of Quartz fails to read a BLOB trigger back from MySQL.
      boolean isBlob = key.getName().equals("custom");
      OperableTrigger trigger = isBlob ? null : (OperableTrigger) shop.getTrigger(key);
      if (trigger != null && trigger.getNextFireTime() != null) {
        for (Date time : TriggerUtils.computeFireTimes(trigger, null, FIRE_TIMES)) {
          line.append(' ').append(time.toInstant());
        }
      }
      System.out.println(line);
    }
  }

  private static int count(Connections connections, String table) throws SQLException {
    try (Connection connection = connections.getConnection();
        Statement statement = connection.createStatement();
        ResultSet rows = statement.executeQuery("SELECT COUNT(*) FROM " + table)) {
      rows.next();
      return rows.getInt(1);
    }
  }

  private static void createTables(Connections connections, String prefix)
      throws IOException, SQLException {
    String engine = connections.isPostgres() ? "postgres" : "mysql_innodb";
    String script = "/org/quartz/impl/jdbcjobstore/tables_" + engine + ".sql";
    try (InputStream text = Scheduler.class.getResourceAsStream(script);
        Connection connection = connections.getConnection();
        Statement statement = connection.createStatement()) {
      if (!connections.isPostgres()) {
        statement.execute("ALTER DATABASE CHARACTER SET utf8mb4");
      }
      String all = new String(text.readAllBytes(), UTF_8).replaceAll("(?m)^#.*", "");
      for (String sql : all.replace("QRTZ_", prefix).strip().split(";")) {
        statement.execute(sql);
      }
    }
  }

  private static Scheduler scheduler(
      Connections connections, String name, String prefix, boolean usesProperties)
      throws Exception {
    JobStoreTX store = new JobStoreTX();
    if (connections.isPostgres()) {
      store.setDriverDelegateClass(PostgreSQLDelegate.class.getName());
    }
    store.setDataSource("tables");
    store.setTablePrefix(prefix);
    store.setUseProperties(String.valueOf(usesProperties));
    DirectSchedulerFactory factory = DirectSchedulerFactory.getInstance();
    factory.createScheduler(name, "node", new SimpleThreadPool(3, Thread.NORM_PRIORITY), store);
    return factory.getScheduler(name);
  }
}
