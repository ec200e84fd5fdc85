package taskbell.spi;

import taskbell.Schedule;

/**
 * A validated task. {@code data}, {@code context} and {@code options} are JSON text. They, {@code
 * mutex}, {@code canary} and {@code group} may be null.
 */
public record NewTask(
    String id,
    String type,
    Schedule schedule,
    String data,
    String context,
    String options,
    String mutex,
    String canary,
    int priority,
    String group) {}
