package taskbell.test;

import java.time.Instant;

/**
 * A row of the {@code Task} table. {@code data}, {@code context} and {@code options} are JSON text.
 * A column that is not set is null, as {@code dueAt} is until a server has read a cron.
 */
public record ScheduledTask(
    String id,
    String type,
    String data,
    String context,
    String options,
    Instant createdAt,
    Instant dueAt,
    String cron,
    String zone,
    String mutex,
    String canary,
    int priority,
    String group,
    boolean paused) {

  @Override
  public String toString() {
    String when = cron != null ? "cron " + cron + " in " + zone : "due at " + dueAt;
    return "%s with id %s, data %s, %s%s".formatted(type, id, data, when, paused ? ", paused" : "");
  }
}
