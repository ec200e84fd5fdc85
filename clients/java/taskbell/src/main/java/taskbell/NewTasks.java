package taskbell;

import static java.lang.System.Logger.Level.DEBUG;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.util.Optional;
import java.util.UUID;
import java.util.regex.Pattern;
import taskbell.spi.NewTask;

/** Validates a draft, and adds what it inherits from the current run and trace. */
final class NewTasks {
  private static final int GROUP_CHARS = 128;
  private static final String TRACEPARENT = "traceparent";
  private static final Pattern VALID_TRACEPARENT =
      Pattern.compile("00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}");

  private NewTasks() {}

  static NewTask from(Draft draft, TaskClient client) {
    String id = draft.id == null ? newId() : Checks.id("id", draft.id);
    String type = Checks.optionalName("type", draft.type, Limits.TYPE_CHARS);
    if (type == null) {
      throw Checks.invalid("type", "is blank");
    }
    if (draft.priority < 0 || draft.priority > Limits.MAX_PRIORITY) {
      throw Checks.invalid("priority", "must be from 0 to " + Limits.MAX_PRIORITY);
    }
    String mutex = Checks.optionalName("mutex", draft.mutex, Limits.MUTEX_CHARS);
    boolean isRecurring = draft.schedule.cronString().isPresent();
    JsonObject options = TaskOptions.check(draft.options, id, isRecurring, mutex != null);
    Debounce debounce = draft.debounce;
    return new NewTask(
        id,
        type,
        debounce == null ? draft.schedule : debounce.scheduleOf(draft, options),
        column("data", draft.data),
        context(draft.context, client),
        options.size() == 0 ? null : column("options", options),
        mutex,
        canary(draft),
        draft.priority,
        group(draft.group),
        debounce == null ? null : debounce.maxWait());
  }

  private static String column(String name, JsonElement value) {
    return value.isJsonNull() ? null : Checks.json(name, value, Limits.JSON_BYTES);
  }

  private static String group(String group) {
    return group == null || Text.trim(group).isEmpty()
        ? null
        : Checks.text("group", group, GROUP_CHARS);
  }

  private static String canary(Draft draft) {
    String own = Checks.optionalName("canary", draft.canary, Limits.CANARY_CHARS);
    if (own != null || !draft.inheritsCanary) {
      return own;
    }
    String inherited = Run.current().map(run -> run.canary).orElse(null);
    return Checks.optionalName("canary", inherited, Limits.CANARY_CHARS);
  }

  /** A trace must not make a task invalid, so it is left out where it does not fit. */
  private static String context(JsonElement given, TaskClient client) {
    String untraced = column("context", given);
    checkNumbers(given);
    JsonElement context = given.isJsonNull() ? new JsonObject() : given.deepCopy();
    Optional<String> trace = currentTrace(client);
    if (trace.isPresent() && context instanceof JsonObject fields && !fields.has(TRACEPARENT)) {
      fields.addProperty(TRACEPARENT, trace.get());
      String traced = fields.toString();
      return traced.getBytes(UTF_8).length <= Limits.JSON_BYTES ? traced : untraced;
    }
    return untraced;
  }

  /** A server passes data on as text, but parses the context. */
  private static void checkNumbers(JsonElement value) {
    if (value instanceof JsonObject object) {
      object.asMap().values().forEach(NewTasks::checkNumbers);
    } else if (value instanceof JsonArray array) {
      array.forEach(NewTasks::checkNumbers);
    } else if (value instanceof JsonPrimitive number
        && number.isNumber()
        && Double.isInfinite(number.getAsDouble())) {
      throw Checks.invalid("context", "has a number that is too large for a double");
    }
  }

  private static Optional<String> currentTrace(TaskClient client) {
    Optional<String> own = Optional.empty();
    try {
      own = Optional.ofNullable(client.traceparent.get());
    } catch (RuntimeException error) {
      Log.LOGGER.log(DEBUG, "could not read the current trace", error);
    }
    return own.filter(VALID_TRACEPARENT.asMatchPredicate())
        .or(() -> Run.current().flatMap(Run::traceparent));
  }

  /** A version 7 UUID. It starts with the time, so new rows go to the end of the primary key. */
  private static String newId() {
    UUID random = UUID.randomUUID();
    long high = System.currentTimeMillis() << 16 | 0x7000 | random.getMostSignificantBits() & 0xFFF;
    return new UUID(high, random.getLeastSignificantBits()).toString();
  }
}
