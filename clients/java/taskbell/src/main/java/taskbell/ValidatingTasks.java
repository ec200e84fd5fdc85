package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import java.lang.reflect.Type;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.TimeoutException;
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
    List<NewTask> tasks =
        drafts.stream()
            .map(draft -> NewTasks.from(Checks.required("draft", draft), client))
            .toList();
    if (tasks.isEmpty()) {
      return List.of();
    }
    var ids = new HashSet<String>();
    var toSave = new ArrayList<NewTask>();
    for (NewTask task : tasks) {
      if (ids.add(task.id()) || task.isDebounced()) {
        toSave.add(task);
      }
    }
    Set<String> created = new HashSet<>(store.insert(List.copyOf(toSave)));
    var results = new ArrayList<Saved>();
    for (NewTask task : tasks) {
      results.add(new Saved(task.id(), task.isDebounced() || created.remove(task.id())));
    }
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

  @Override
  public void signal(String id, String name, Object data) {
    JsonElement json = client.values.encode("data", data);
    String text = json.isJsonNull() ? null : Checks.json("data", json, Limits.JSON_BYTES);
    store.signal(Checks.id("id", id), Checks.stepName("name", name), text);
  }

  @Override
  public <T> Optional<T> waitForResult(String id, Type type, Duration timeout)
      throws InterruptedException, TimeoutException {
    Durations.inRange("timeout", Checks.required("timeout", timeout));
    String json = Results.await(store, Checks.id("id", id), timeout);
    try {
      return json == null
          ? Optional.empty()
          : client.values.decodeIfPresent("result", JsonParser.parseString(json), type);
    } catch (GiveUp wrongType) {
      throw new IllegalArgumentException(wrongType.getMessage());
    }
  }
}
