package taskbell;

import com.google.gson.Gson;
import java.lang.reflect.Type;

/** Converts data, contexts, checkpoints and results to and from JSON. It must be thread-safe. */
public interface JsonCodec {
  /** The default: Gson, with ISO 8601 text for {@code java.time} values. */
  static JsonCodec standard() {
    return GsonCodec.STANDARD;
  }

  /** Uses your Gson exactly as it is configured. */
  static JsonCodec of(Gson gson) {
    return new GsonCodec(gson);
  }

  /** Returns the JSON text of a value that is not null. */
  String encode(Object value) throws Exception;

  /** Reads JSON text as a type, which may be generic. */
  Object decode(String json, Type type) throws Exception;
}
