package chaos;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Instant;
import taskbell.Run;

/** Appends the entries of tests/src/event_log.rs. */
final class EventLog {
  static final long PID = ProcessHandle.current().pid();

  private EventLog() {}

  static void record(Run run, String event) {
    JsonObject entry = entry(run, event);
    entry.addProperty("pid", PID);
    entry.addProperty("task_type", run.type());
    entry.addProperty("round", run.round());
    entry.addProperty("shard", run.shard().index());
    entry.addProperty("shards", run.shard().count());
    entry.addProperty("attempt", run.attempt());
    entry.addProperty("scheduled_at", run.scheduledAt().toString());
    entry.addProperty("data", run.data().toString());
    entry.add("context", run.context());
    append("ledger", entry);
  }

  static void recordStep(Run run, String event, String step, Long value) {
    JsonObject entry = entry(run, event);
    entry.addProperty("step", step);
    entry.addProperty("value", value);
    append("steps", entry);
  }

  private static JsonObject entry(Run run, String event) {
    var entry = new JsonObject();
    entry.addProperty("event", event);
    entry.addProperty("at", Instant.now().toString());
    entry.addProperty("app", System.getenv("TASKBELL_APP"));
    entry.addProperty("task", run.taskId());
    entry.addProperty("token", run.fencingToken());
    return entry;
  }

  private static void append(String name, JsonObject entry) {
    // Unlike a channel, this stream can be written by an interrupted thread.
    try (var file = new FileOutputStream(new File(System.getenv("TEST_FOLDER"), name), true)) {
      file.write((entry + "\n").getBytes(UTF_8));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
