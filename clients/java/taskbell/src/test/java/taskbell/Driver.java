package taskbell;

import java.util.List;

/**
 * The JDBC drivers, and the settings that change how they count rows, convert times or handle
 * errors.
 */
enum Driver {
  CONNECTOR_J("mysql", "connectionTimeZone=America/New_York"),
  CONNECTOR_J_AFFECTED_ROWS("mysql", "useAffectedRows=true&useServerPrepStmts=true"),
  MARIADB("mariadb", "allowPublicKeyRetrieval=true"),
  MARIADB_AFFECTED_ROWS(
      "mariadb", "allowPublicKeyRetrieval=true&useAffectedRows=true&useServerPrepStmts=true"),
  POSTGRES("postgresql", "options=-c%20standard_conforming_strings=off"),
  POSTGRES_AUTOSAVE(
      "postgresql",
      "autosave=always&cleanupSavepoints=true&stringtype=unspecified&prepareThreshold=-1"),
  PGBOUNCER("postgresql", "prepareThreshold=0"),
  SQLITE("sqlite", "busy_timeout=30000");

  /** One for each test database. */
  static final List<Driver> ONE_EACH = List.of(MARIADB, POSTGRES, SQLITE);

  final String scheme;
  final String parameters;

  Driver(String scheme, String parameters) {
    this.scheme = scheme;
    this.parameters = parameters;
  }

  boolean isPostgres() {
    return scheme.equals("postgresql");
  }
}
