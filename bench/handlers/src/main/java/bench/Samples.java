package bench;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** Writes a line {@code ID DUE STARTED} for each run, with times in microseconds. */
public final class Samples {
  private static final long FLUSH_MILLIS = 100;

  private final Writer file;

  /** Creates the file that {@code BENCH_SAMPLES} names. */
  public Samples() throws IOException {
    file = Files.newBufferedWriter(Path.of(System.getenv("BENCH_SAMPLES")));
    Executors.newSingleThreadScheduledExecutor()
        .scheduleWithFixedDelay(this::flush, 0, FLUSH_MILLIS, TimeUnit.MILLISECONDS);
  }

  public static long micros(Instant time) {
    return ChronoUnit.MICROS.between(Instant.EPOCH, time);
  }

  public static Instant instant(long micros) {
    return Instant.EPOCH.plus(micros, ChronoUnit.MICROS);
  }

  public void recordStart(long id, Instant due) {
    long started = micros(Instant.now());
    try {
      file.write(id + " " + micros(due) + " " + started + "\n");
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private void flush() {
    try {
      file.flush();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
