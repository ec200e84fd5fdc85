package taskbell;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.List;

/** A handler's options. A task's {@code options} override all of them except concurrency. */
public final class HandlerOptions {
  final JsonObject fields = new JsonObject();

  /** How many failed attempts end a run. */
  public HandlerOptions maxAttempts(int count) {
    fields.addProperty("max_attempts", count);
    return this;
  }

  /** The wait before the first retry. */
  public HandlerOptions backoff(Duration wait) {
    fields.addProperty("backoff", Json.text(wait));
    return this;
  }

  /** A retry ladder, as in {@link Draft#backoff(List)}. */
  public HandlerOptions backoff(List<Duration> waits) {
    fields.add("backoff", TaskOptions.ladder(waits));
    return this;
  }

  /** How long an attempt may take. */
  public HandlerOptions timeout(Duration limit) {
    fields.addProperty("timeout", Json.text(limit));
    return this;
  }

  /** The maximum number of runs of this type that the worker executes at once. */
  public HandlerOptions concurrency(int runs) {
    fields.addProperty("concurrency", runs);
    return this;
  }
}
