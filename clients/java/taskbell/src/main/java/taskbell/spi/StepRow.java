package taskbell.spi;

import com.google.gson.JsonElement;

/**
 * What is stored of a step, a delay or a wait.
 *
 * @param kind {@code step}, {@code once}, {@code delay} or {@code signal}
 * @param value null if only the start is stored. JSON's null is a value.
 * @param waitMillis null, except at the start of a delay or a wait
 */
public record StepRow(String name, String kind, JsonElement value, Long waitMillis) {
  public boolean isDone() {
    return value != null;
  }

  /** As the gateway protocol spells it. */
  public String state() {
    return isDone() ? "done" : "started";
  }
}
