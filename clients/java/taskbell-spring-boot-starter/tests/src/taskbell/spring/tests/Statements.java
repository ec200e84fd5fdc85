package taskbell.spring.tests;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.Driver;
import java.sql.DriverManager;
import java.sql.DriverPropertyInfo;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.logging.Logger;
import taskbell.Run;

/** A driver that records the order in which each task's handler writes, marks and commits. */
public final class Statements implements Driver {
  private static final Map<String, List<String>> BY_TASK = new ConcurrentHashMap<>();

  /** {@code prepared} is null unless the target is a prepared statement. */
  private record Recorder(Object target, String prepared) implements InvocationHandler {
    static <T> T of(Class<T> type, Object target, String prepared) {
      var recorder = new Recorder(target, prepared);
      return type.cast(
          Proxy.newProxyInstance(
              Statements.class.getClassLoader(), new Class<?>[] {type}, recorder));
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
      String name = method.getName();
      Object first = arguments == null ? null : arguments[0];
      if (name.equals("unwrap") && first == Connection.class) {
        return proxy;
      }
      if (name.equals("equals")) {
        return proxy == first;
      }
      String sql = first instanceof String given ? given : prepared;
      if (name.startsWith("execute")) {
        note(sql);
      } else if (first == null && (name.equals("commit") || name.equals("rollback"))) {
        note(name);
      }
      try {
        Object result = method.invoke(target, arguments);
        return result instanceof Statement ? of(method.getReturnType(), result, sql) : result;
      } catch (InvocationTargetException error) {
        throw error.getCause();
      }
    }
  }

  static List<String> of(String task) {
    return BY_TASK.computeIfAbsent(task, key -> new CopyOnWriteArrayList<>());
  }

  /** What a transaction with these statements records. PostgreSQL's lock needs no {@code end}. */
  static String[] committed(String... kinds) {
    var all = new ArrayList<>(List.of(kinds));
    all.addAll(Server.IS_POSTGRES ? List.of("commit") : List.of("commit", "end"));
    return all.toArray(String[]::new);
  }

  private static void note(String sql) {
    String kind = kindOf(String.valueOf(sql).toLowerCase());
    if (kind != null) {
      Run.current().ifPresent(run -> of(run.taskId()).add(kind));
    }
  }

  private static String kindOf(String sql) {
    if (sql.startsWith("insert into effect")) {
      return "write";
    } else if (sql.startsWith("insert") && sql.contains("taskstep")) {
      return "step";
    } else if (sql.contains("update") && sql.contains("taskrun")) {
      return "mark";
    } else if (sql.contains("get_lock") || sql.contains("advisory")) {
      return "begin";
    } else if (sql.contains("release_lock")) {
      return "end";
    }
    return sql.equals("commit") || sql.equals("rollback") ? sql : null;
  }

  @Override
  public Connection connect(String url, Properties properties) throws SQLException {
    return Recorder.of(Connection.class, DriverManager.getConnection(url, properties), null);
  }

  @Override
  public boolean acceptsURL(String url) {
    return true;
  }

  @Override
  public DriverPropertyInfo[] getPropertyInfo(String url, Properties properties) {
    return new DriverPropertyInfo[0];
  }

  @Override
  public int getMajorVersion() {
    return 1;
  }

  @Override
  public int getMinorVersion() {
    return 0;
  }

  @Override
  public boolean jdbcCompliant() {
    return false;
  }

  @Override
  public Logger getParentLogger() {
    return Logger.getGlobal();
  }
}
