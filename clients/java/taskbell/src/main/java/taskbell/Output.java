package taskbell;

import static java.lang.System.Logger.Level.WARNING;

import com.google.gson.JsonObject;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;

/** Buffers a run's log lines and progress until a server has received them. */
final class Output {
  private static final int MAX_LINE_CHARS = 1000;

  /** Several times what the history keeps, and far less than fits in a message. */
  private static final int MAX_BUFFERED_CHARS = 16_384;

  private record Batch(List<String> lines, JsonObject progress) {}

  private final String runId;
  private final Link link;

  /** Held from taking a batch until its reply arrives, so that batches stay in order. */
  private final Object sending = new Object();

  private final Deque<String> lines = new ArrayDeque<>();
  private int size;
  private JsonObject progress;

  Output(String runId, Link link) {
    this.runId = runId;
    this.link = link;
  }

  synchronized void write(String text) {
    String nonEmpty = text.isEmpty() ? "\n" : text;
    nonEmpty.lines().forEach(line -> append(Json.truncate(line, MAX_LINE_CHARS)));
  }

  synchronized void setProgress(long done, long total) {
    progress = Json.object("done", done, "total", total);
  }

  /** Sends the buffer, or keeps it for the next call if there is no session. */
  void flush() {
    send(false);
  }

  /** Sends the rest of the buffer, retrying until a server is reachable. */
  void finish() {
    send(true);
  }

  private void send(boolean retry) {
    synchronized (sending) {
      Batch batch = take();
      if (batch.lines().isEmpty() && batch.progress() == null) {
        return;
      }
      var body = Json.object("run_id", runId, "lines", batch.lines(), "progress", batch.progress());
      try {
        if (retry) {
          link.callWithRetry("log", body, () -> true);
        } else {
          link.call("log", body);
        }
      } catch (Disconnected error) {
        putBack(batch);
      } catch (GatewayException error) {
        if (!error.is("unknown_run")) {
          Log.LOGGER.log(WARNING, "run " + runId + "'s log was refused: " + error.getMessage());
        }
      }
    }
  }

  private synchronized Batch take() {
    var batch = new Batch(new ArrayList<>(lines), progress);
    lines.clear();
    size = 0;
    progress = null;
    return batch;
  }

  private synchronized void putBack(Batch older) {
    Batch newer = take();
    older.lines().forEach(this::append);
    newer.lines().forEach(this::append);
    progress = newer.progress() != null ? newer.progress() : older.progress();
  }

  private void append(String line) {
    lines.add(line);
    size += line.length() + 1;
    while (size > MAX_BUFFERED_CHARS) {
      size -= lines.remove().length() + 1;
    }
  }
}
