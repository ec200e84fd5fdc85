package taskbell;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.List;

/** A task that a worker declares when it starts. */
public final class Recurring {
  private final JsonObject fields = new JsonObject();
  private final JsonObject options = new JsonObject();
  private Object data;
  private Object context;

  public Recurring(String type, String cron) {
    fields.addProperty("type", type);
    fields.addProperty("cron", cron);
  }

  /** The task's id. It defaults to the type. */
  public Recurring id(String id) {
    fields.addProperty("id", id);
    return this;
  }

  /** The cron's time zone, such as {@code Asia/Shanghai}. It defaults to GMT. */
  public Recurring timeZone(String zone) {
    fields.addProperty("time_zone", zone);
    return this;
  }

  /** The task's data: anything that the worker's codec can serialize. */
  public Recurring data(Object data) {
    this.data = data;
    return this;
  }

  public Recurring context(Object context) {
    this.context = context;
    return this;
  }

  public Recurring mutex(String mutex) {
    fields.addProperty("mutex", mutex);
    return this;
  }

  public Recurring group(String group) {
    fields.addProperty("group", group);
    return this;
  }

  public Recurring priority(int priority) {
    fields.addProperty("priority", priority);
    return this;
  }

  public Recurring canary(String version) {
    fields.addProperty("canary", version);
    return this;
  }

  public Recurring shards(int count) {
    return option("shards", count);
  }

  /** Sets any key of the task's {@code options}. The value may be a {@link Duration}, or a list. */
  public Recurring option(String key, Object value) {
    options.add(key, Json.tree(withDurationsAsText(value)));
    return this;
  }

  private static Object withDurationsAsText(Object value) {
    if (value instanceof List<?> list) {
      return list.stream().map(Recurring::withDurationsAsText).toList();
    }
    return value instanceof Duration span ? Json.text(span) : value;
  }

  JsonObject toJson(Values values) {
    JsonObject task = fields.deepCopy();
    if (data != null) {
      task.add("data", Json.sorted(values.encode("data", data)));
    }
    if (context != null) {
      task.add("context", Json.sorted(values.encode("context", context)));
    }
    if (options.size() > 0) {
      task.add("options", options.deepCopy());
    }
    return task;
  }
}
