package taskbell.spring;

import java.util.List;
import java.util.Set;
import taskbell.Draft;
import taskbell.Schedule;
import taskbell.TaskClient;
import taskbell.spi.NewTask;
import taskbell.spi.TaskEnd;
import taskbell.spi.TaskStore;

/** Validates tasks without writing them. A server would refuse a bad one only after start-up. */
final class DryRun implements TaskStore {
  private DryRun() {}

  /** A draft whose {@code save()} only validates it. */
  static Draft draft(String type) {
    return TaskClient.builder().servers().build().on(new DryRun()).schedule(type, null);
  }

  @Override
  public Set<String> insert(List<NewTask> tasks) {
    return Set.of();
  }

  @Override
  public boolean reschedule(String id, Schedule schedule) {
    return false;
  }

  @Override
  public boolean pause(String id) {
    return false;
  }

  @Override
  public boolean resume(String id) {
    return false;
  }

  @Override
  public boolean delete(String id) {
    return false;
  }

  @Override
  public void signal(String id, String name, String data) {}

  @Override
  public TaskEnd readEnd(String id) {
    return new TaskEnd(TaskEnd.State.MISSING, null);
  }
}
