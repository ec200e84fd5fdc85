package taskbell.spi;

/**
 * How far a task is, for a caller that waits for its result.
 *
 * @param text the result's JSON or the error, or null
 */
public record TaskEnd(State state, String text) {
  public enum State {
    MISSING,
    UNFINISHED,
    SUCCEEDED,
    FAILED
  }
}
