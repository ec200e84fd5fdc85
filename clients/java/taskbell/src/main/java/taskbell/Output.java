package taskbell;

import static java.lang.System.Logger.Level.WARNING;

import com.google.gson.JsonObject;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/** Buffers a run's log lines and progress until a server has received them. */
final class Output {
  /** A longer line is split. */
  private static final int MAX_LINE_CHARS = 16_384;

  /** One thread flushes every attempt, so each gets a limited turn. */
  private static final int MAX_BATCHES_PER_FLUSH = 16;

  private record Batch(List<String> lines, JsonObject progress, boolean isLast) {}

  private final String runId;
  private final Link link;

  /** Held from taking a batch until its reply arrives, so that batches stay in order. */
  private final Lock sending = new ReentrantLock();

  private final Backlog backlog = new Backlog();
  private JsonObject progress;

  Output(String runId, Link link) {
    this.runId = runId;
    this.link = link;
  }

  synchronized void write(String text) {
    String nonEmpty = text.isEmpty() ? "\n" : text;
    nonEmpty.lines().forEach(this::append);
  }

  synchronized void setProgress(long done, long total) {
    progress = Json.object("done", done, "total", total);
  }

  /** Sends the oldest lines, or keeps them for the next call if there is no session. */
  void flush() {
    // Waiting for finish() would hold up the other attempts.
    if (!sending.tryLock()) {
      return;
    }
    try {
      for (int count = 0; count < MAX_BATCHES_PER_FLUSH; count++) {
        Batch batch = take();
        if (!send(batch, false)) {
          putBack(batch);
          return;
        }
        if (batch.isLast()) {
          return;
        }
      }
    } finally {
      sending.unlock();
    }
  }

  /** Sends what is buffered now, retrying until a server is reachable or the link is closed. */
  void finish() {
    sending.lock();
    try {
      for (Batch batch : takeAll()) {
        if (!send(batch, true)) {
          return;
        }
      }
    } finally {
      sending.unlock();
    }
  }

  /** Returns false if the link is disconnected. */
  private boolean send(Batch batch, boolean retry) {
    if (batch.lines().isEmpty() && batch.progress() == null) {
      return true;
    }
    var body = Json.object("run_id", runId, "lines", batch.lines(), "progress", batch.progress());
    try {
      if (retry) {
        link.callWithRetry("log", body, () -> true);
      } else {
        link.call("log", body);
      }
    } catch (Disconnected error) {
      return false;
    } catch (GatewayException error) {
      if (!error.is("unknown_run")) {
        Log.LOGGER.log(WARNING, "run " + runId + "'s log was refused: " + error.getMessage());
      }
    }
    return true;
  }

  private synchronized Batch take() {
    List<String> lines = backlog.take();
    var batch = new Batch(lines, progress, backlog.isEmpty());
    progress = null;
    return batch;
  }

  private synchronized List<Batch> takeAll() {
    var batches = new ArrayList<Batch>();
    do {
      batches.add(take());
    } while (!backlog.isEmpty());
    return batches;
  }

  private synchronized void putBack(Batch batch) {
    backlog.putBack(batch.lines());
    progress = progress != null ? progress : batch.progress();
  }

  private void append(String line) {
    int start = 0;
    while (line.length() - start > MAX_LINE_CHARS) {
      int end = start + MAX_LINE_CHARS;
      if (Character.isSurrogatePair(line.charAt(end - 1), line.charAt(end))) {
        end--;
      }
      backlog.add(line.substring(start, end));
      start = end;
    }
    backlog.add(line.substring(start));
  }
}
