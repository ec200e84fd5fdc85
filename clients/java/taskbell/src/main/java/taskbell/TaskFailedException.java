package taskbell;

/** The task that {@link Tasks#waitForResult} waited for has failed, or is invalid. */
public final class TaskFailedException extends RuntimeException {
  private static final long serialVersionUID = 1;

  TaskFailedException(String id, String error) {
    super("the task " + id + " failed" + (error == null ? "" : ": " + error));
  }
}
