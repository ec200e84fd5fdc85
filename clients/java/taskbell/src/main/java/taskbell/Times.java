package taskbell;

import java.time.Duration;
import java.time.Instant;

final class Times {
  static Duration delay(String name, Duration delay) { return delay; }
  static Instant inRange(String name, Instant time) { return time; }
}
