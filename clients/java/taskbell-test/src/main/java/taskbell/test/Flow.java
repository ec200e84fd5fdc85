package taskbell.test;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonObject;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import taskbell.spi.StepRow;

/** The steps of a {@link TestRun} across its attempts, and what ends its waits. No time passes. */
final class Flow {
  final Map<String, StepRow> rows = new LinkedHashMap<>();
  final Map<String, JsonElement> signals = new HashMap<>();
  final Set<String> skippedDelays = new HashSet<>();
  final Set<String> timedOut = new HashSet<>();
  boolean skipsAllDelays;

  void add(StepRow row) {
    rows.put(row.name(), row);
  }

  /** The {@code steps} of the gateway's reply. */
  JsonArray describe() {
    var steps = new JsonArray();
    for (StepRow row : rows.values()) {
      var step = new JsonObject();
      step.addProperty("name", row.name());
      step.addProperty("kind", row.kind());
      step.addProperty("state", row.state());
      step.add("value", row.value());
      steps.add(step);
    }
    return steps;
  }

  /** Returns the wait's row, which is done unless the run must be suspended. */
  StepRow await(String name, String kind, long givenMillis) {
    long millis = rows.containsKey(name) ? rows.get(name).waitMillis() : givenMillis;
    boolean isDelay = kind.equals("delay");
    JsonElement value = isDelay ? null : signals.remove(name);
    boolean isOver =
        isDelay ? skipsAllDelays || skippedDelays.contains(name) : timedOut.contains(name);
    if (value == null && (isOver || millis == 0)) {
      value = JsonNull.INSTANCE;
    }
    return new StepRow(name, kind, value, millis);
  }
}
