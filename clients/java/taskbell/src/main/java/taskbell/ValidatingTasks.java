package taskbell;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Set;
import taskbell.spi.NewTask;
import taskbell.spi.TaskStore;

/** Validates each call, and passes it on to a store. */
class ValidatingTasks implements Tasks {
  private final TaskClient client;
  private final TaskStore store;

  ValidatingTasks(TaskClient client, TaskStore store) {
    this.client = client;
    this.store = store;
  }

  @Override
  public Draft schedule(Object data) {
    return schedule(client.typeOf(Checks.required("data", data).getClass()), data);
  }

  @Override
  public Draft schedule(String type, Object data) {
    // Encode now, so that a loop can reuse one object for many drafts.
    return new Draft(this, client.values, type, client.values.encode("data", data));
  }

  @Override
  public List<Saved> saveAll(Collection<Draft> drafts) {
    var ids = new ArrayList<String>();
    var firstWithId = new LinkedHashMap<String, NewTask>();
    for (Draft draft : drafts) {
      NewTask task = NewTasks.from(Checks.required("draft", draft), client);
      ids.add(task.id());
      firstWithId.putIfAbsent(task.id(), task);
    }
    if (ids.isEmpty()) {
      return List.of();
    }
    Set<String> created = new HashSet<>(store.insert(List.copyOf(firstWithId.values())));
    var results = new ArrayList<Saved>();
    ids.forEach(id -> results.add(new Saved(id, created.remove(id))));
    return List.copyOf(results);
  }

  @Override
  public boolean reschedule(String id, Schedule schedule) {
    return store.reschedule(Checks.id("id", id), Checks.required("schedule", schedule));
  }

  @Override
  public boolean pause(String id) {
    return store.pause(Checks.id("id", id));
  }

  @Override
  public boolean resume(String id) {
    return store.resume(Checks.id("id", id));
  }

  @Override
  public boolean delete(String id) {
    return store.delete(Checks.id("id", id));
  }
}
