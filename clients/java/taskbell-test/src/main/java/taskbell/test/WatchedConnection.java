package taskbell.test;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLFeatureNotSupportedException;

/** Reports a connection's commits and rollbacks to the marks. */
final class WatchedConnection implements InvocationHandler {
  /** Null for a connection that runs no SQL. */
  private final Connection target;

  private final Marks marks;
  private boolean isAutoCommit;

  private WatchedConnection(Connection target, Marks marks) {
    this.target = target;
    this.marks = marks;
  }

  static Connection of(Connection target, Marks marks) {
    Class<?>[] interfaces = {Connection.class};
    ClassLoader loader = WatchedConnection.class.getClassLoader();
    return (Connection)
        Proxy.newProxyInstance(loader, interfaces, new WatchedConnection(target, marks));
  }

  static boolean isWatched(Connection connection) {
    return connection != null
        && Proxy.isProxyClass(connection.getClass())
        && Proxy.getInvocationHandler(connection) instanceof WatchedConnection;
  }

  @Override
  public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
    String name = method.getName();
    if (method.getDeclaringClass() == Object.class) {
      return name.equals("equals") ? proxy == arguments[0] : method.invoke(this, arguments);
    }
    Object result;
    try {
      result = target == null ? simulate(name, arguments) : method.invoke(target, arguments);
    } catch (InvocationTargetException error) {
      throw error.getCause();
    }
    // In JDBC, turning auto-commit on commits too.
    if (name.equals("commit") || name.equals("setAutoCommit") && (Boolean) arguments[0]) {
      marks.commit((Connection) proxy);
    } else if (name.equals("close") || name.equals("rollback") && arguments == null) {
      marks.rollBack((Connection) proxy);
    }
    return result;
  }

  private Object simulate(String name, Object[] arguments) throws SQLFeatureNotSupportedException {
    return switch (name) {
      case "getAutoCommit" -> isAutoCommit;
      case "setAutoCommit" -> {
        isAutoCommit = (Boolean) arguments[0];
        yield null;
      }
      case "isClosed" -> false;
      case "commit", "rollback", "close" -> null;
      default ->
          throw new SQLFeatureNotSupportedException(
              "TestRun.connection() has no database, so it cannot " + name + "; use watch()");
    };
  }
}
