package taskbell.test;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.gson.JsonPrimitive;
import java.lang.reflect.Type;
import java.util.stream.IntStream;
import taskbell.JsonCodec;

/** Converts and compares the values in a test. */
final class JsonValues {
  private JsonValues() {}

  static JsonElement parse(String json) {
    return json == null ? JsonNull.INSTANCE : JsonParser.parseString(json);
  }

  static JsonElement encode(JsonCodec codec, Object value) {
    if (value == null || value instanceof JsonElement) {
      return parse(String.valueOf(value));
    }
    try {
      return parse(codec.encode(value));
    } catch (Exception error) {
      throw new IllegalArgumentException(value + " cannot be written as JSON", error);
    }
  }

  @SuppressWarnings("unchecked")
  static <T> T decode(JsonCodec codec, JsonElement json, Type type) {
    try {
      return json.isJsonNull() ? null : (T) codec.decode(json.toString(), type);
    } catch (Exception error) {
      throw new AssertionError(json + " does not fit " + type.getTypeName(), error);
    }
  }

  /** Gson's own comparison rounds numbers to doubles, so two long ids could look the same. */
  static boolean isSame(JsonElement one, JsonElement other) {
    if (one instanceof JsonObject left && other instanceof JsonObject right) {
      return left.keySet().equals(right.keySet())
          && left.keySet().stream().allMatch(key -> isSame(left.get(key), right.get(key)));
    }
    if (one instanceof JsonArray left && other instanceof JsonArray right) {
      return left.size() == right.size()
          && IntStream.range(0, left.size()).allMatch(at -> isSame(left.get(at), right.get(at)));
    }
    if (isNumber(one) && isNumber(other)) {
      return one.getAsBigDecimal().compareTo(other.getAsBigDecimal()) == 0;
    }
    return one.equals(other);
  }

  private static boolean isNumber(JsonElement value) {
    return value instanceof JsonPrimitive primitive && primitive.isNumber();
  }
}
