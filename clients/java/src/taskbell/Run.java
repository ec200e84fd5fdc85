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
  /** The run's shard. {@code parameter} is null unless the task has {@code shard_params}. */
  public record Shard(int index, int count, String parameter) {}

  /**
   * The round of a parent (a task in {@code after}) that this round follows. {@code round} is null
   * if the parent had no round. {@code scheduledAt} is then null too if the parent has no schedule.
   */
  public record Parent(String id, Long round, Instant scheduledAt) {}

  private final JsonObject message;
  private final Attempt attempt;
  private final Gson gson;

  Run(JsonObject message, Attempt attempt, Gson gson) {
    this.message = message;
    this.attempt = attempt;
    this.gson = gson;
  }

  public String taskId() {
    return Json.string(message, "task_id");
  }

  public String type() {
    return Json.string(message, "type");
  }

  /** The row's {@code dataMap}, which need not be an object. */
  public JsonElement data() {
    return message.get("data");
  }

  /** The data as your own record or class. If it cannot be decoded, the run fails permanently. */
  public <T> T data(Class<T> type) {
    return decode("data", type);
  }

  public JsonElement context() {
    return message.get("context");
  }

  /** The round's number, starting at 0. */
  public long round() {
    return message.get("round").getAsLong();
  }

  /** The attempt's number, starting at 1. Every start counts. */
  public int attempt() {
    return message.get("attempt").getAsInt();
  }

  public Shard shard() {
    JsonObject shard = message.getAsJsonObject("shard");
    int index = shard.get("index").getAsInt();
    return new Shard(index, shard.get("count").getAsInt(), Json.string(shard, "parameter"));
  }

  public Instant scheduledAt() {
    return Instant.parse(Json.string(message, "scheduled_at"));
  }

  /** One entry for each task in the row's {@code after}, in that order. */
  public List<Parent> parents() {
    var parents = new ArrayList<Parent>();
    for (JsonElement element : message.getAsJsonArray("parents")) {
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
    return Json.string(message, "origin");
  }

  /**
   * A number that increases with each attempt in the app, so that an external system can reject a
   * stale worker.
   */
  public long fencingToken() {
    return message.get("fencing_token").getAsLong();
  }

  public Optional<String> traceparent() {
    return Optional.ofNullable(Json.string(message, "traceparent"));
  }

  /** Adds text to the run's output in the console and the history. It never blocks. */
  public void log(Object text) {
    attempt.output.write(String.valueOf(text));
  }

  /** Reports progress. A {@code total} of 0 means unknown. It never blocks. */
  public void progress(long done, long total) {
    if (done < 0 || total < 0) {
      throw new IllegalArgumentException("progress cannot be negative: " + done + " of " + total);
    }
    attempt.output.setProgress(done, total);
  }

  /**
   * Saves up to 64 KiB of JSON for the next attempt, and blocks until it is saved.
   *
   * @throws Cancelled if the run is lost first
   */
  public void checkpoint(Object value) {
    attempt.checkpoint(gson.toJsonTree(value));
  }

  /**
   * The last checkpoint that an earlier attempt saved. If it cannot be decoded, the run fails
   * permanently.
   */
  public <T> Optional<T> lastCheckpoint(Class<T> type) {
    boolean isSaved = message.has("checkpoint") && !message.get("checkpoint").isJsonNull();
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
      return gson.fromJson(message.get(field), type);
    } catch (JsonParseException | NumberFormatException error) {
      String why = "the %s does not fit %s: %s";
      throw new GiveUp(why.formatted(field, type.getSimpleName(), error.getMessage()));
    }
  }
}
