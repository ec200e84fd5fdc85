package taskbell;

/** The session has ended, and the message may or may not have arrived. */
final class Disconnected extends Exception {
  private static final long serialVersionUID = 1;

  Disconnected(String cause) {
    super(cause);
  }
}
