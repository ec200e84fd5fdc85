package taskbell.spi;

import java.util.List;
import java.util.Set;
import taskbell.Schedule;

/** Where {@link taskbell.Tasks} writes, once it has validated the arguments. */
public interface TaskStore {
  /**
   * Saves the tasks in order. A debounced one replaces any task with its id. The others are
   * inserted if their ids are free, and those ids are returned. Only a debounced task repeats an
   * earlier id.
   */
  Set<String> insert(List<NewTask> tasks);

  boolean reschedule(String id, Schedule schedule);

  boolean pause(String id);

  boolean resume(String id);

  boolean delete(String id);

  /** The data is JSON text, or null. */
  void signal(String id, String name, String data);

  /** Sees the latest commits each time. */
  TaskEnd readEnd(String id);
}
