package scripted;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;

/** Converts an action's JSON to the values that a program would pass. */
final class Values {
  private Values() {}

  /** Also expands the placeholders for values that a task's data could not hold. */
  static Object expand(JsonElement value) {
    if (value instanceof JsonArray array) {
      return array.asList().stream().map(Values::expand).toList();
    }
    if (value instanceof JsonObject object) {
      return expandObject(object);
    }
    return value instanceof JsonPrimitive primitive ? expandPrimitive(primitive) : null;
  }

  static Duration seconds(Object number) {
    return Duration.ofMillis(Math.round(((Number) number).doubleValue() * 1000));
  }

  private static Object expandObject(JsonObject object) {
    if (object.get("$text") instanceof JsonArray text) {
      return text.get(0).getAsString().repeat(text.get(1).getAsInt());
    }
    if (object.get("$list") instanceof JsonArray list) {
      return Collections.nCopies(list.get(1).getAsInt(), expand(list.get(0)));
    }
    if (object.has("$nested")) {
      List<?> nested = List.of();
      for (int depth = 1; depth < object.get("$nested").getAsInt(); depth++) {
        nested = List.of(nested);
      }
      return nested;
    }
    var members = new LinkedHashMap<String, Object>();
    object.asMap().forEach((key, member) -> members.put(key, expand(member)));
    return members;
  }

  private static Object expandPrimitive(JsonPrimitive value) {
    if (value.isBoolean()) {
      return value.getAsBoolean();
    }
    String text = value.getAsString();
    if (value.isNumber()) {
      return text.contains(".") ? (Object) value.getAsDouble() : (Object) value.getAsLong();
    }
    return switch (text) {
      case "$nan" -> Double.NaN;
      case "$surrogate" -> "half of a pair: " + Character.MIN_HIGH_SURROGATE;
      default -> text;
    };
  }
}
