package taskbell;

/** The client's logger. */
final class Log {
  static final System.Logger LOGGER = System.getLogger("taskbell");

  private Log() {}
}
