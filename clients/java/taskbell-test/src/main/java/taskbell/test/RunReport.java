package taskbell.test;

import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import taskbell.JsonCodec;
import taskbell.spi.StepRow;

/** What a server would have recorded of a {@link TestRun}. */
public final class RunReport {
  /** What the handler last gave to {@code run.progress}. */
  public record Progress(long done, long total) {}

  /** The delay or signal that a run is suspended for, with its length or timeout. */
  public record Wait(String name, boolean isSignal, Duration duration) {}

  private final JsonCodec codec;
  private final Throwable exception;
  private final JsonObject reported;
  private final List<String> lines;
  private final JsonObject progress;
  private final List<JsonElement> checkpoints;
  private final Map<String, StepRow> steps;

  /** The result in the committed mark, or null if there is no such mark. */
  private final JsonElement completion;

  RunReport(
      RecordingGateway gateway, Marks marks, Flow flow, Throwable exception, JsonCodec codec) {
    this.codec = codec;
    this.exception = exception;
    reported = gateway.result.deepCopy();
    lines = List.copyOf(gateway.lines);
    progress = gateway.progress;
    checkpoints = marks.committed("checkpoint", true);
    steps = new LinkedHashMap<>(flow.rows);
    boolean claimsMark = reported.has("transaction");
    completion = marks.committed("complete", claimsMark).stream().findFirst().orElse(null);
    if (completion != null) {
      reported.addProperty("outcome", "succeeded");
      reported.add("result", completion);
      reported.remove("error");
      reported.remove("snooze_ms");
    } else if (claimsMark) {
      reported.addProperty("outcome", "failed");
      reported.addProperty("error", "the transaction that completed the run was not committed");
      reported.remove("result");
    }
  }

  /**
   * {@code succeeded}, {@code failed}, {@code gave_up}, {@code snoozed}, {@code suspended} or
   * {@code lost}.
   */
  public String outcome() {
    return reported.get("outcome").getAsString();
  }

  /** Fails with the handler's exception as the cause, unless the run succeeded. */
  public RunReport assertSucceeded() {
    if (!outcome().equals("succeeded")) {
      throw new AssertionError(
          "Expected the run to succeed, but its outcome is " + this, exception);
    }
    return this;
  }

  /** Fails unless the run is suspended in the delay or the wait with this name. */
  public RunReport assertSuspendedAt(String name) {
    if (waitingFor().filter(wait -> wait.name().equals(name)).isEmpty()) {
      throw new AssertionError(
          "Expected the run to be suspended at " + name + ", but its outcome is " + this,
          exception);
    }
    return this;
  }

  /** Empty unless the run is suspended. */
  public Optional<Wait> waitingFor() {
    return Optional.ofNullable(reported.get("suspend"))
        .map(name -> steps.get(name.getAsString()))
        .map(
            row ->
                new Wait(
                    row.name(), row.kind().equals("signal"), Duration.ofMillis(row.waitMillis())));
  }

  /** The steps, delays and waits that this and earlier attempts have finished, oldest first. */
  public List<String> steps() {
    return steps.values().stream().filter(StepRow::isDone).map(StepRow::name).toList();
  }

  /** The stored value of a step. Empty if it is null, or the step has not finished. */
  public <T> Optional<T> step(String name, Class<T> type) {
    return Optional.ofNullable(steps.get(name))
        .map(StepRow::value)
        .map(json -> JsonValues.decode(codec, json, type));
  }

  /** Whether the run was completed in a transaction, so that its writes happen exactly once. */
  public boolean completedInTransaction() {
    return completion != null;
  }

  /** The error in the history. */
  public Optional<String> error() {
    return Optional.ofNullable(reported.get("error")).map(JsonElement::getAsString);
  }

  /** What the handler threw. */
  public Optional<Throwable> exception() {
    return Optional.ofNullable(exception);
  }

  public Optional<Duration> snooze() {
    return Optional.ofNullable(reported.get("snooze_ms"))
        .map(ms -> Duration.ofMillis(ms.getAsLong()));
  }

  /** The result of a run that succeeded. */
  public <T> Optional<T> result(Class<T> type) {
    JsonElement result = Objects.requireNonNullElse(reported.get("result"), JsonNull.INSTANCE);
    return Optional.ofNullable(JsonValues.decode(codec, result, type));
  }

  /** The checkpoints that were saved, oldest first. */
  public <T> List<T> checkpoints(Class<T> type) {
    return checkpoints.stream().map(json -> JsonValues.<T>decode(codec, json, type)).toList();
  }

  /** The run's log lines. Past 4 Mi characters, those in the middle are left out. */
  public List<String> lines() {
    return lines;
  }

  public Optional<Progress> progress() {
    return Optional.ofNullable(progress)
        .map(last -> new Progress(last.get("done").getAsLong(), last.get("total").getAsLong()));
  }

  @Override
  public String toString() {
    return outcome()
        + waitingFor().map(wait -> " at " + wait.name()).orElse("")
        + error().map(text -> ": " + text).orElse("");
  }
}
