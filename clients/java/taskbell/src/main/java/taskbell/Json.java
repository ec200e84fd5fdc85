package taskbell;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.TreeSet;

/** Converts between Java values and the protocol's JSON. */
final class Json {
  private static final Gson GSON = new GsonBuilder().serializeNulls().create();

  private Json() {}

  /** Builds an object from alternating names and values. Null values are omitted. */
  static JsonObject object(Object... fields) {
    var object = new JsonObject();
    for (int index = 0; index < fields.length; index += 2) {
      if (fields[index + 1] != null) {
        object.add((String) fields[index], tree(fields[index + 1]));
      }
    }
    return object;
  }

  /** Converts a value to JSON. Throws on NaN and infinities, which JSON cannot represent. */
  static JsonElement tree(Object value) {
    return GSON.toJsonTree(value);
  }

  /**
   * Returns a copy with sorted keys. {@code Map.of} has a different order in each JVM, which would
   * otherwise look like a changed declaration.
   */
  static JsonElement sorted(JsonElement value) {
    if (value instanceof JsonObject object) {
      var copy = new JsonObject();
      new TreeSet<>(object.keySet()).forEach(key -> copy.add(key, sorted(object.get(key))));
      return copy;
    }
    if (value instanceof JsonArray array) {
      var copy = new JsonArray();
      array.forEach(member -> copy.add(sorted(member)));
      return copy;
    }
    return value;
  }

  /** Returns a field as a string, or null if it is null or absent. */
  static String string(JsonObject object, String name) {
    JsonElement value = object.get(name);
    return value == null || value.isJsonNull() ? null : value.getAsString();
  }

  /** Returns a field, or JSON's null if it is absent. */
  static JsonElement field(JsonObject object, String name) {
    return object.has(name) ? object.get(name) : JsonNull.INSTANCE;
  }

  static String text(Duration duration) {
    return duration.toMillis() + "ms";
  }

  static String truncate(String text, int characters) {
    boolean fits = text.codePointCount(0, text.length()) <= characters;
    return fits ? text : text.substring(0, text.offsetByCodePoints(0, characters));
  }

  /** Trims and lowercases a type as the server does, mapping each character to exactly one. */
  static String normalizeType(String type) {
    int[] lower = Text.trim(type).codePoints().map(Character::toLowerCase).toArray();
    return new String(lower, 0, lower.length);
  }
}
