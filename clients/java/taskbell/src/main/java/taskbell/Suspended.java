package taskbell;

/**
 * Ends the attempt of a handler that waits in {@link Run#delay} or {@link Run#waitForSignal}. It is
 * an {@link Error} so that {@code catch (Exception e)} does not take the wait for a failure.
 */
public final class Suspended extends Error {
  private static final long serialVersionUID = 1;

  Suspended(String name) {
    super(GiveUp.prefix(name) + "the run is suspended", null, false, false);
  }
}
