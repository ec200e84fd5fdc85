package scripted;

import static scripted.Values.seconds;

import java.time.Instant;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Map;
import taskbell.Draft;
import taskbell.Schedule;
import taskbell.Tasks;

/** The actions that schedule, edit and signal tasks. */
record Scheduling(Tasks tasks, String defaultType) {
  Object perform(String verb, Object argument) {
    return switch (verb) {
      case "schedule" -> draft(argument).save();
      case "schedule_many" ->
          tasks.saveAll(((List<?>) argument).stream().map(this::draft).toList());
      case "reschedule" -> reschedule((Map<?, ?>) argument);
      case "pause" -> tasks.pause((String) argument);
      case "resume" -> tasks.resume((String) argument);
      case "delete" -> tasks.delete((String) argument);
      case "signal" -> {
        var fields = (Map<?, ?>) argument;
        tasks.signal((String) fields.get("id"), (String) fields.get("name"), fields.get("data"));
        yield null;
      }
      default -> throw new AssertionError("no such action: " + verb);
    };
  }

  private Draft draft(Object task) {
    var fields = (Map<?, ?>) task;
    String type = fields.containsKey("type") ? (String) fields.get("type") : defaultType;
    Draft draft = tasks.schedule(type, fields.get("data"));
    fields.forEach(
        (name, value) -> {
          switch ((String) name) {
            case "type", "data", "time_zone", "max_wait" -> {}
            case "id" -> draft.id((String) value);
            case "after" -> draft.after(seconds(value));
            case "at" -> draft.at(instant(value));
            case "cron" -> draft.cron((String) value, (String) fields.get("time_zone"));
            case "debounce" -> draft.debounce(seconds(value), seconds(fields.get("max_wait")));
            case "mutex" -> draft.mutex((String) value);
            case "priority" -> draft.priority(((Long) value).intValue());
            case "group" -> draft.group((String) value);
            case "canary" -> draft.canary((String) value);
            case "stable" -> draft.stable();
            case "context" -> draft.context(value);
            case "max_attempts" -> draft.maxAttempts(((Long) value).intValue());
            case "backoff" -> backoff(draft, value);
            case "ordered" -> draft.ordered();
            case "expires_after" -> draft.expiresAfter(seconds(value));
            case "timeout" -> draft.timeout(seconds(value));
            case "shards" -> draft.shards(((Long) value).intValue());
            case "options" ->
                ((Map<?, ?>) value).forEach((key, option) -> draft.option((String) key, option));
            default -> throw new AssertionError("no such field: " + name);
          }
        });
    return draft;
  }

  private static void backoff(Draft draft, Object value) {
    if (value instanceof List<?> waits) {
      draft.backoff(waits.stream().map(Values::seconds).toList());
    } else {
      draft.backoff(seconds(value));
    }
  }

  private boolean reschedule(Map<?, ?> fields) {
    String id = (String) fields.get("id");
    if (fields.get("cron") instanceof String cron) {
      return tasks.reschedule(id, Schedule.cron(cron, (String) fields.get("time_zone")));
    }
    if (fields.containsKey("at")) {
      return tasks.reschedule(id, Schedule.at(instant(fields.get("at"))));
    }
    return tasks.reschedule(id, Schedule.after(seconds(fields.get("after"))));
  }

  private static Instant instant(Object text) {
    return OffsetDateTime.parse((String) text).toInstant();
  }
}
