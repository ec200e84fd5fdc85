package taskbell;

import java.sql.SQLException;

/** A statement of {@link Tasks} or of a step failed. The cause is the driver's exception. */
public final class DatabaseException extends RuntimeException {
  private static final long serialVersionUID = 1;

  DatabaseException(SQLException cause) {
    super(cause.getMessage(), cause);
  }

  @Override
  public synchronized SQLException getCause() {
    return (SQLException) super.getCause();
  }
}
