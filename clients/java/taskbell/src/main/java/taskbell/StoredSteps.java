package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import taskbell.spi.StepRow;

/** The steps that a run has stored, and the names that this attempt has used. */
final class StoredSteps {
  private final Map<String, StepRow> rows = new HashMap<>();
  private final Set<String> used = new HashSet<>();

  static StoredSteps read(Attempt attempt) {
    var stored = new StoredSteps();
    for (JsonObject step : attempt.readPages("steps")) {
      JsonElement value =
          Json.string(step, "state").equals("done") ? Json.field(step, "value") : null;
      stored.add(new StepRow(Json.string(step, "name"), Json.string(step, "kind"), value, null));
    }
    return stored;
  }

  void add(StepRow row) {
    rows.put(row.name(), row);
  }

  /** Uses up the name. Returns what an earlier attempt stored under it, or null. */
  StepRow use(String name, String kind) {
    try {
      Checks.stepName("the name", name);
    } catch (IllegalArgumentException error) {
      throw GiveUp.inStep(name, error.getMessage());
    }
    if (!used.add(name)) {
      throw GiveUp.inStep(name, "the name is used twice in this attempt");
    }
    StepRow row = rows.get(name);
    if (row == null && rows.size() >= Limits.STEPS) {
      throw GiveUp.inStep(name, "a run can store at most " + Limits.STEPS + " steps");
    }
    if (row != null && !describe(row.kind()).equals(describe(kind))) {
      throw GiveUp.inStep(
          name, "was stored as %s, and is now %s".formatted(describe(row.kind()), describe(kind)));
    }
    return row;
  }

  private static String describe(String kind) {
    return switch (kind) {
      case "step", "once" -> "a step";
      case "signal" -> "a wait for a signal";
      default -> "a " + kind;
    };
  }
}
