package taskbell;

/**
 * An earlier attempt started a {@code stepOnce} and stored no value, so its call may or may not
 * have happened. Catch it to find out. Otherwise the run fails permanently.
 */
public final class StepUnknown extends GiveUp {
  private static final long serialVersionUID = 1;

  private final String name;
  private final String key;

  StepUnknown(String name, String key) {
    super(prefix(name) + "an earlier attempt started it, and its outcome is unknown");
    this.name = name;
    this.key = key;
  }

  public String name() {
    return name;
  }

  /** The idempotency key that the work was given. */
  public String key() {
    return key;
  }
}
