package taskbell;

/** A {@link Handler} that gets the task's data as its own class. */
@FunctionalInterface
public interface DataHandler<T> {
  /** See {@link Handler#handle}. */
  void handle(Run run, T data) throws Exception;
}
