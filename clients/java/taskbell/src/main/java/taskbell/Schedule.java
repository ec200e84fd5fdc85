package taskbell;

import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.util.Objects;
import java.util.Optional;

/**
 * When a task runs. "Now" is the database's clock, not this machine's. A bad argument throws {@link
 * IllegalArgumentException}.
 */
public final class Schedule {
  private final Duration delay;
  private final Instant time;
  private final String cron;
  private final String zone;

  private Schedule(Duration delay, Instant time, String cron, String zone) {
    this.delay = delay;
    this.time = time;
    this.cron = cron;
    this.zone = zone;
  }

  /** Once, as soon as a worker is free. */
  public static Schedule now() {
    return after(Duration.ZERO);
  }

  /** Once, when the delay has passed. */
  public static Schedule after(Duration delay) {
    return new Schedule(Times.delay("after", delay), null, null, Zones.DEFAULT);
  }

  /** Once, at this time, or at once if it has passed. */
  public static Schedule at(Instant time) {
    return new Schedule(null, Times.inRange("at", time), null, Zones.DEFAULT);
  }

  /** At each time that a Quartz or Unix cron expression names in GMT. */
  public static Schedule cron(String expression) {
    return cron(expression, Zones.DEFAULT);
  }

  /** At each time that the expression names in a zone such as {@code Asia/Shanghai}. */
  public static Schedule cron(String expression, String zone) {
    return new Schedule(null, null, Cron.check(expression), Zones.check(zone));
  }

  /** At each time that the expression names in this zone. */
  public static Schedule cron(String expression, ZoneId zone) {
    return cron(expression, Checks.required("zone", zone).getId());
  }

  /** Now, and then each period after the last planned time. */
  public static Schedule every(Duration period) {
    return cron("@every " + Durations.format("every", period));
  }

  /** Now, and then this long after the end of each round. */
  public static Schedule fixedDelay(Duration delay) {
    return cron("@delay " + Durations.format("fixedDelay", delay));
  }

  /** When a one-shot task is due if it is saved at {@code now}. Empty for a recurring one. */
  public Optional<Instant> dueAt(Instant now) {
    if (delay != null) {
      return Optional.of(Times.inRange("after", now.plus(delay)));
    }
    return Optional.ofNullable(time);
  }

  /** The {@code cronString} of a recurring task. Empty for a one-shot task. */
  public Optional<String> cronString() {
    return Optional.ofNullable(cron);
  }

  /** The cron's zone, which is {@code GMT} by default. */
  public String zone() {
    return zone;
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Schedule that && toString().equals(that.toString());
  }

  @Override
  public int hashCode() {
    return Objects.hash(delay, time, cron, zone);
  }

  @Override
  public String toString() {
    if (cron != null) {
      return "cron " + cron + " in " + zone;
    }
    return time != null ? "at " + time : "after " + delay;
  }
}
