package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.util.Optional;

/** How one shard of a round ended. */
public final class ShardResult {
  private final JsonObject fields;
  private final Values values;

  ShardResult(JsonObject fields, Values values) {
    this.fields = fields;
    this.values = values;
  }

  /** The shard's index. */
  public int shard() {
    return fields.get("shard").getAsInt();
  }

  /** The last attempt's outcome as the history names it, such as {@code gave_up}. */
  public String outcome() {
    return Json.string(fields, "outcome");
  }

  public boolean succeeded() {
    return "succeeded".equals(outcome());
  }

  public Optional<String> error() {
    return Optional.ofNullable(Json.string(fields, "error"));
  }

  /** What the handler gave to {@link Run#setResult}, or JSON's null. */
  public JsonElement result() {
    return Json.field(fields, "result");
  }

  /** The result as your own class. If it cannot be decoded, the run fails permanently. */
  public <T> Optional<T> result(Class<T> type) {
    return values.decodeIfPresent("result of shard " + shard(), result(), type);
  }

  @Override
  public String toString() {
    return "shard " + shard() + " " + outcome();
  }
}
