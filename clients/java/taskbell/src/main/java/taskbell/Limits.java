package taskbell;

import java.time.Duration;

/** The server's limits on a task. Characters are code points. */
final class Limits {
  static final int ID_CHARS = 256;
  static final int TYPE_CHARS = 256;
  static final int MUTEX_CHARS = 128;
  static final int CANARY_CHARS = 20;
  static final int CRON_CHARS = 1000;
  static final int JSON_BYTES = 65_535;
  static final int JSON_DEPTH = 100;
  static final int RESULT_BYTES = 16_384;
  static final int STEP_NAME_CHARS = 128;
  static final int STEPS = 1000;
  static final int DEFAULT_PRIORITY = 2;
  static final int MAX_PRIORITY = 4;

  /** Servers poll at least this often, so a task that is due later needs no wake-up. */
  static final Duration MAX_POLL = Duration.ofMinutes(1);

  private Limits() {}
}
