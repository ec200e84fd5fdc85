package taskbell;

/** An error from the gateway. */
public final class GatewayException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final String code;

  GatewayException(String code, String message) {
    super(code + ": " + message);
    this.code = code;
  }

  /** The protocol's error code, such as {@code unauthenticated} or {@code invalid}. */
  public String code() {
    return code;
  }

  /** The server's message, without the code. */
  String detail() {
    return getMessage().substring(code.length() + ": ".length());
  }

  boolean is(String code) {
    return this.code.equals(code);
  }
}
