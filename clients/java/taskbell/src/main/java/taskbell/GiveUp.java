package taskbell;

/** Throw it to fail the run permanently, when a retry would not help. */
public sealed class GiveUp extends RuntimeException permits StepUnknown {
  private static final long serialVersionUID = 1;

  public GiveUp(String why) {
    super(why);
  }

  public GiveUp(String why, Throwable cause) {
    super(why, cause);
  }

  static GiveUp inStep(String name, String why) {
    return new GiveUp(prefix(name) + why);
  }

  /** A name that is too long is cut, so that the message keeps its reason. */
  static String prefix(String step) {
    return "step `" + Json.truncate(String.valueOf(step), 2 * Limits.STEP_NAME_CHARS) + "`: ";
  }
}
