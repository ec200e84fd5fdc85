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
  private static final File FILE = new File(System.getenv("TEST_FOLDER"), "ledger");

  private EventLog() {}

  static void record(Run run, String event) {
    var entry = new JsonObject();
    entry.addProperty("event", event);
    entry.addProperty("at", Instant.now().toString());
    entry.addProperty("app", System.getenv("TASKBELL_APP"));
    entry.addProperty("pid", PID);
    entry.addProperty("task", run.taskId());
    entry.addProperty("task_type", run.type());
    entry.addProperty("round", run.round());
    entry.addProperty("shard", run.shard().index());
    entry.addProperty("shards", run.shard().count());
    entry.addProperty("attempt", run.attempt());
    entry.addProperty("token", run.fencingToken());
    entry.addProperty("scheduled_at", run.scheduledAt().toString());
    entry.addProperty("data", run.data().toString());
    entry.add("context", run.context());
    // Unlike a channel, this stream can be written by an interrupted thread.
    try (var file = new FileOutputStream(FILE, true)) {
      file.write((entry + "\n").getBytes(UTF_8));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
