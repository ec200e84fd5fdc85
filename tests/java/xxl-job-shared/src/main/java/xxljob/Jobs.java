package xxljob;

import com.xxl.job.core.thread.TriggerCallbackThread;
import java.io.IOException;
import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Path;

/** The jobs that the tests run. A gate is a file in the working directory, open once it exists. */
final class Jobs {
  private static final long POLL_MILLIS = 20;

  private Jobs() {}

  /** Waits for each gate of a list that is separated by commas. */
  static String waitForGates(String gates) throws InterruptedException {
    report("started", gates);
    try {
      for (String gate : gates.split(",")) {
        waitFor(gate);
        report("passed", gate);
      }
    } catch (InterruptedException e) {
      report("killed", gates);
      throw e;
    }
    report("ended", gates);
    return "{\"rows\":3}";
  }

  /** Waits for a gate despite interrupts, as a socket read does. Fails with its text, if any. */
  static String resistInterrupts(String gate) throws IOException {
    report("started", gate);
    while (!Files.exists(Path.of(gate))) {
      try {
        waitFor(gate);
      } catch (InterruptedException e) {
        report("interrupted", gate);
      }
    }
    String error = Files.readString(Path.of(gate));
    if (!error.isEmpty()) {
      throw new IOException(error);
    }
    return null;
  }

  static String fail(String unused) {
    // More text than a run's output holds.
    for (int number = 0; number < 1100; number++) {
      Release.log("line " + number);
    }
    throw new IllegalStateException("银行 is closed");
  }

  /** Ends the pause of 30 seconds after which the library resends the callbacks that failed. */
  static String resendCallbacks(String unused) throws ReflectiveOperationException {
    Field thread = TriggerCallbackThread.class.getDeclaredField("triggerRetryCallbackThread");
    thread.setAccessible(true);
    ((Thread) thread.get(TriggerCallbackThread.getInstance())).interrupt();
    return null;
  }

  private static void waitFor(String gate) throws InterruptedException {
    while (!Files.exists(Path.of(gate))) {
      Thread.sleep(POLL_MILLIS);
    }
  }

  private static void report(String event, String gate) {
    String line = event + " " + gate + " " + Release.shard();
    Release.log(line);
    System.out.println("> " + line);
  }
}
