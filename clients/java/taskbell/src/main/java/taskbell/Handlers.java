package taskbell;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;

/** Collects a worker's handlers, with those before and after a round. */
final class Handlers {
  /** {@code phase} is null for the handler of a type's shards. */
  record Key(String type, String phase) {
    Key {
      type = Json.normalizeType(type);
    }

    @Override
    public String toString() {
      return kind() + " for the type " + type;
    }

    private String kind() {
      return phase == null ? "handler" : phase + "-round handler";
    }
  }

  private final Map<Key, Handler> handlers = new HashMap<>();
  private final Map<String, JsonObject> options = new LinkedHashMap<>();

  void add(String type, HandlerOptions given, Handler handler) {
    addPhase(null, type, handler);
    options.put(Json.normalizeType(type), given.fields.deepCopy());
  }

  void addPhase(String phase, String type, Handler handler) {
    var key = new Key(type, phase);
    if (handlers.putIfAbsent(key, handler) != null) {
      throw new IllegalArgumentException(
          "the type " + key.type() + " has its " + key.kind() + " already");
    }
  }

  Map<Key, Handler> snapshot() {
    return Map.copyOf(handlers);
  }

  /** The {@code types} of a {@code reg} message. */
  JsonArray registration() {
    for (Key key : handlers.keySet()) {
      if (!options.containsKey(key.type())) {
        throw new IllegalArgumentException("the worker has the " + key + ", but no handler");
      }
    }
    if (handlers.isEmpty()) {
      throw new IllegalArgumentException("the worker has no handler");
    }
    var types = new JsonArray();
    options.forEach((type, given) -> types.add(describe(type, given.deepCopy())));
    return types;
  }

  private JsonObject describe(String type, JsonObject fields) {
    fields.addProperty("type", type);
    for (String phase : new String[] {"before", "after"}) {
      if (handlers.containsKey(new Key(type, phase))) {
        fields.addProperty(phase + "_round", true);
      }
    }
    return fields;
  }
}
