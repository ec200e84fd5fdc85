package taskbell.spi;

import java.util.List;
import java.util.Set;
import taskbell.Schedule;

/** Where {@link taskbell.Tasks} writes, once it has validated the arguments. */
public interface TaskStore {
  /** Inserts the tasks whose ids are free, and returns those ids. No id is given twice. */
  Set<String> insert(List<NewTask> tasks);

  boolean reschedule(String id, Schedule schedule);

  boolean pause(String id);

  boolean resume(String id);

  boolean delete(String id);
}
