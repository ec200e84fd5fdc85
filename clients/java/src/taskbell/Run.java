package taskbell;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** One attempt at one shard of a task's round. Any thread may use it. */
public final class Run {
  /** {@code parameter} is null unless the task has {@code shard_params}. */
  public record Shard(int index, int count, String parameter) {}

  /**
   * The round of a task in {@code after} that a round follows. {@code round} is null if it had none,
   * and so is {@code scheduledAt} if that task has no schedule either.
   */
  public record Parent(String id, Long round, Instant scheduledAt) {}

  private final JsonObject order;
  private final Attempt attempt;
  private final Gson gson;

  Run(JsonObject order, Attempt attempt, Gson gson) {
    this.order = order;
    this.attempt = attempt;
    this.gson = gson;
  }

  public String taskId() {
    return Json.string(order, "task_id");
  }

  public String type() {
    return Json.string(order, "type");
  }

  /** The row's {@code dataMap}, which need not be an object. */
  public JsonElement data() {
    return order.get("data");
  }

  /** The data as a record or a class of yours. If it does not fit, the run gives up. */
  public <T> T data(Class<T> type) {
    return decode("data", type);
  }

  public JsonElement context() {
    return order.get("context");
  }

  /** From 0. */
  public long round() {
    return order.get("round").getAsLong();
  }

  /** From 1. It counts every start. */
  public int attempt() {
    return order.get("attempt").getAsInt();
  }

  public Shard shard() {
    JsonObject shard = order.getAsJsonObject("shard");
    int index = shard.get("index").getAsInt();
    return new Shard(index, shard.get("count").getAsInt(), Json.string(shard, "parameter"));
  }

  public Instant scheduledAt() {
    return Instant.parse(Json.string(order, "scheduled_at"));
  }

  /** One for each task in the row's {@code after}, in that order. */
  public List<Parent> parents() {
    var parents = new ArrayList<Parent>();
    for (JsonElement element : order.getAsJsonArray("parents")) {
      JsonObject parent = element.getAsJsonObject();
      String round = Json.string(parent, "round");
      String time = Json.string(parent, "scheduled_at");
      parents.add(
          new Parent(
              Json.string(parent, "id"),
              round == null ? null : Long.valueOf(round),
              time == null ? null : Instant.parse(time)));
    }
    return List.copyOf(parents);
  }

  /** Why the round was opened, such as {@code schedule}. */
  public String origin() {
    return Json.string(order, "origin");
  }

  /** It rises with each attempt in the app, so an outside system can refuse a stale worker. */
  public long fencingToken() {
    return order.get("fencing_token").getAsLong();
  }

  public Optional<String> traceparent() {
    return Optional.ofNullable(Json.string(order, "traceparent"));
  }

  /** Adds to what the console and the history show. It never waits for the network. */
  public void log(Object text) {
    attempt.output.write(String.valueOf(text));
  }

  /** A {@code total} of 0 means that it is not known. It never waits for the network. */
  public void progress(long done, long total) {
    if (done < 0 || total < 0) {
      throw new IllegalArgumentException("progress cannot be negative: " + done + " of " + total);
    }
    attempt.output.setProgress(done, total);
  }

  /**
   * Saves up to 64 KiB of JSON for the next attempt, and waits until that is done.
   *
   * @throws Cancelled if the run is lost first
   */
  public void checkpoint(Object value) {
    attempt.checkpoint(gson.toJsonTree(value));
  }

  /** What an earlier attempt saved last. If it does not fit, the run gives up. */
  public <T> Optional<T> lastCheckpoint(Class<T> type) {
    boolean isSaved = order.has("checkpoint") && !order.get("checkpoint").isJsonNull();
    return isSaved ? Optional.ofNullable(decode("checkpoint", type)) : Optional.empty();
  }

  /** Whether the handler must stop. Its thread is interrupted too. */
  public boolean isCancelled() {
    return attempt.check() != null;
  }

  /** Throws {@link Cancelled} if the handler must stop. */
  public void checkCancelled() {
    if (isCancelled()) {
      throw new Cancelled(attempt.check());
    }
  }

  @Override
  public String toString() {
    return "%s (round %s, shard %s, attempt %s)"
        .formatted(taskId(), round(), shard().index(), attempt());
  }

  private <T> T decode(String field, Class<T> type) {
    try {
      return gson.fromJson(order.get(field), type);
    } catch (JsonParseException | NumberFormatException error) {
      String why = "the %s does not fit %s: %s";
      throw new GiveUp(why.formatted(field, type.getSimpleName(), error.getMessage()));
    }
  }
}
