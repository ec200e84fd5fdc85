package taskbell.spi;

import java.time.Duration;
import taskbell.Schedule;

/**
 * A validated task. {@code data}, {@code context} and {@code options} are JSON text. They, {@code
 * mutex}, {@code canary} and {@code group} may be null. So is {@code maxWait}, unless the task is
 * debounced; its schedule is then the quiet time.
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
    String group,
    Duration maxWait) {

  public boolean isDebounced() {
    return maxWait != null;
  }
}
