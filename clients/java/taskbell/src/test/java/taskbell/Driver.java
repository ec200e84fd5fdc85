package taskbell;

/** The JDBC drivers, and the settings that change how they count rows or convert times. */
enum Driver {
  CONNECTOR_J("mysql", "connectionTimeZone=America/New_York"),
  CONNECTOR_J_AFFECTED_ROWS("mysql", "useAffectedRows=true&useServerPrepStmts=true"),
  MARIADB("mariadb", "allowPublicKeyRetrieval=true"),
  MARIADB_AFFECTED_ROWS(
      "mariadb", "allowPublicKeyRetrieval=true&useAffectedRows=true&useServerPrepStmts=true"),
  SQLITE("sqlite", "busy_timeout=30000");

  final String scheme;
  final String parameters;

  Driver(String scheme, String parameters) {
    this.scheme = scheme;
    this.parameters = parameters;
  }
}
