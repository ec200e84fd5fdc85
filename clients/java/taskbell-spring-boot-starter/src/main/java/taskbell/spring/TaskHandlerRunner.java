package taskbell.spring;

import taskbell.JsonCodec;
import taskbell.TaskClient;
import taskbell.test.RunReport;
import taskbell.test.ScheduledTask;
import taskbell.test.TestRun;

/**
 * Runs the app's {@link TaskHandler} methods on a test's thread, through their proxies and with no
 * server. Marks run no SQL, so any database will do. See {@link AutoConfigureTaskbellTest}.
 */
public final class TaskHandlerRunner {
  private final TaskHandlers handlers;
  private final JsonCodec codec;
  private final TaskClient types;

  TaskHandlerRunner(TaskHandlers handlers, JsonCodec codec) {
    this.handlers = handlers;
    this.codec = codec;
    types = TaskClient.builder().servers().types(handlers::typeOf).build();
  }

  /** Runs the handler that {@code tasks.schedule(data)} would reach. */
  public RunReport run(Object data) {
    return run(types.typeOf(data.getClass()), data);
  }

  /** Runs the handler of this type. The data may be null. */
  public RunReport run(String type, Object data) {
    return run(TestRun.of(data).type(type));
  }

  /** Runs a task that the code under test has scheduled. */
  public RunReport run(ScheduledTask task) {
    return run(TestRun.of(task));
  }

  /**
   * Runs a particular attempt, shard or phase, or the next attempt of a run with steps. It needs a
   * type, or data with a task type.
   */
  public RunReport run(TestRun run) {
    return run.codec(codec).execute(handlers.newBuilder());
  }
}
