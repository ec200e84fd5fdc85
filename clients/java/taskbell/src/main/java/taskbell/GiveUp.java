package taskbell;

/** Throw it to fail the run permanently, when a retry would not help. */
public final class GiveUp extends RuntimeException {
  private static final long serialVersionUID = 1;

  public GiveUp(String why) {
    super(why);
  }

  public GiveUp(String why, Throwable cause) {
    super(why, cause);
  }
}
