package taskbell;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Locale;

/** What differs between the databases. */
final class Engine {
  private static final int NO_DATABASE_SELECTED = 1046;
  private static final int UNKNOWN_COLUMN = 1054;
  private static final int NO_SUCH_TABLE = 1146;

  private Engine() {}

  /** The engine's name in the gateway protocol, where MariaDB counts as {@code mysql}. */
  static String nameOf(Connection connection) throws SQLException {
    String product = connection.getMetaData().getDatabaseProductName().toLowerCase(Locale.ROOT);
    return product.equals("mariadb") ? "mysql" : product;
  }

  /** Whether the error says that a table or one of its columns does not exist. */
  static boolean isMissingTable(SQLException error) {
    int code = error.getErrorCode();
    String message = String.valueOf(error.getMessage());
    return code == NO_SUCH_TABLE
        || code == UNKNOWN_COLUMN
        || code == NO_DATABASE_SELECTED
        || message.contains("no such table")
        || message.contains("no such column");
  }
}
