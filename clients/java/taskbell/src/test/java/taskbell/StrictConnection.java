package taskbell;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.function.Consumer;

/** Behaves like the pools and drivers that refuse a call on an interrupted thread. */
final class StrictConnection {
  private StrictConnection() {}

  /** {@code beforeCall} gets the name of each method. */
  static Connection of(Connection real, Consumer<String> beforeCall) {
    InvocationHandler handler =
        (proxy, method, arguments) -> {
          beforeCall.accept(method.getName());
          if (Thread.currentThread().isInterrupted()) {
            throw new SQLException("interrupted in " + method.getName());
          }
          try {
            return method.invoke(real, arguments);
          } catch (InvocationTargetException error) {
            throw error.getCause();
          }
        };
    Class<?>[] interfaces = {Connection.class};
    return (Connection)
        Proxy.newProxyInstance(StrictConnection.class.getClassLoader(), interfaces, handler);
  }
}
