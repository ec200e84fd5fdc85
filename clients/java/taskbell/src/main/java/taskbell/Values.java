package taskbell;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.TypeAdapter;
import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonToken;
import java.io.IOException;
import java.io.StringReader;
import java.lang.reflect.Type;
import java.util.Optional;

/** Converts the application's values with its codec, and names the value in each error. */
record Values(JsonCodec codec) {
  /** Unlike {@code JsonParser}, this refuses NaN and other text that is not JSON. */
  private static final TypeAdapter<JsonElement> STRICT = new Gson().getAdapter(JsonElement.class);

  /** Returns a copy that later changes to the value do not affect. */
  JsonElement encode(String name, Object value) {
    if (value == null) {
      return JsonNull.INSTANCE;
    }
    try {
      return parse(value instanceof JsonElement ? value.toString() : codec.encode(value));
    } catch (StackOverflowError error) {
      throw Checks.invalid(name, "nests too deep, or contains itself");
    } catch (Exception error) {
      throw new IllegalArgumentException(name + ": is not JSON: " + firstLine(error), error);
    }
  }

  /** Throws {@link GiveUp} if the JSON does not fit, since a retry would get the same JSON. */
  @SuppressWarnings("unchecked")
  <T> T decode(String name, JsonElement json, Type type) {
    if (type instanceof Class<?> wanted
        && JsonElement.class.isAssignableFrom(wanted)
        && wanted.isInstance(json)) {
      return (T) json.deepCopy();
    }
    try {
      return (T) codec.decode(json.toString(), type);
    } catch (Exception error) {
      String target = type instanceof Class<?> plain ? plain.getSimpleName() : type.getTypeName();
      throw new GiveUp("the %s does not fit %s: %s".formatted(name, target, firstLine(error)));
    }
  }

  <T> Optional<T> decodeIfPresent(String name, JsonElement json, Type type) {
    return json.isJsonNull() ? Optional.empty() : Optional.ofNullable(decode(name, json, type));
  }

  private static JsonElement parse(String text) throws IOException {
    var reader = new JsonReader(new StringReader(text));
    JsonElement json = STRICT.read(reader);
    if (reader.peek() != JsonToken.END_DOCUMENT) {
      throw new IOException("there is more than one value");
    }
    return json;
  }

  private static String firstLine(Exception error) {
    String line = String.valueOf(error.getMessage()).lines().findFirst().orElse("");
    // Gson wraps what a record's constructor throws, and that says what is wrong.
    Throwable cause = error.getCause();
    boolean addsToIt =
        cause != null && cause.getMessage() != null && !line.contains(cause.getMessage());
    return addsToIt ? line + ": " + cause.getMessage().lines().findFirst().orElse("") : line;
  }
}
