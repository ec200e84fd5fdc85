package taskbell;

/** Handles one type of task. Each run calls it on a separate thread. */
@FunctionalInterface
public interface Handler {
  /**
   * Returning completes the run. Throw {@link Snooze} to run again later, {@link GiveUp} to fail
   * permanently, or anything else to retry. The thread is interrupted if the run is cancelled.
   */
  void handle(Run run) throws Exception;
}
