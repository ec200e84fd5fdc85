package chaos;

import java.io.File;
import java.io.IOException;
import java.util.concurrent.CancellationException;
import java.util.concurrent.locks.LockSupport;
import taskbell.Run;

/** A task's data, as the harness writes it. Times are in milliseconds. */
record Script(
    long sleep, long retrySleep, int checkpoints, int failures, Pause pause, Refund refund) {
  private static final long PAUSE_POLL_NANOS = 10_000_000;

  record Pause(String point, long pid, String folder) {}

  record Refund(
      long work, long delay, long timeout, long unwind, boolean writesFirst, boolean callFails) {}

  static void sleep(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException error) {
      throw new CancellationException();
    }
  }

  /** Waits for the harness. If cancelled, it goes on to commit, as a careless handler would. */
  void pauseAt(String point, Run run) {
    if (pause == null || !pause.point.equals(point) || pause.pid != EventLog.PID) {
      return;
    }
    var marker = new File(pause.folder, Long.toString(run.fencingToken()));
    try {
      marker.createNewFile();
    } catch (IOException folderIsGone) {
      return;
    }
    while (marker.exists() && !run.isCancelled()) {
      LockSupport.parkNanos(PAUSE_POLL_NANOS);
    }
    marker.delete();
  }
}
