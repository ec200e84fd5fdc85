package scripted;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import taskbell.Cancelled;
import taskbell.DatabaseException;
import taskbell.GiveUp;
import taskbell.JdbcTasks;
import taskbell.JoinedTransaction;
import taskbell.Run;
import taskbell.ShardResult;
import taskbell.Snooze;
import taskbell.StepUnknown;
import taskbell.Steps;
import taskbell.Suspended;
import taskbell.Tasks;

/** Runs one attempt's actions, and reports what they return or throw. */
final class Actions {
  private record Result(int shard, String outcome, String error, JsonElement result) {}

  private static final Set<String> MODIFIERS =
      Set.of(
          "attempt",
          "shard",
          "via",
          "report",
          "with_checkpoint",
          "work",
          "value",
          "in_transaction",
          "for");
  static final Gson GSON = new GsonBuilder().serializeNulls().create();

  private final Run run;
  private final JsonObject script;
  private final List<ShardResult> results;
  private final Connections connections;
  private final Map<Connection, JdbcTasks> tasks = new HashMap<>();
  private JoinedTransaction joined;

  Actions(Run run, List<ShardResult> results) {
    this.run = run;
    this.script = run.data().getAsJsonObject();
    this.results = results;
    this.connections = new Connections(run.taskId());
  }

  void performPart(String part) throws Exception {
    Routines.say("started", run);
    try (connections) {
      performAll(script.has(part) ? script.get(part) : new JsonArray());
    } finally {
      Routines.say("ended", run);
    }
  }

  private void performAll(JsonElement actions) throws Exception {
    for (JsonElement given : actions.getAsJsonArray()) {
      JsonObject action = given.isJsonObject() ? given.getAsJsonObject() : new JsonObject();
      if (!given.isJsonObject()) {
        action.add(given.getAsString(), null);
      }
      if (!allows(action, "attempt", run.attempt())
          || !allows(action, "shard", run.shard().index())) {
        continue;
      }
      if (action.has("report")) {
        report(action);
      } else {
        perform(action);
      }
    }
  }

  private static boolean allows(JsonObject action, String key, int own) {
    return !action.has(key) || action.get(key).getAsInt() == own;
  }

  private void report(JsonObject action) {
    Map<String, ?> report;
    try {
      report = Collections.singletonMap("returns", perform(action));
    } catch (Exception | Suspended error) {
      report = Map.of("raises", kindOf(error), "message", String.valueOf(error.getMessage()));
    }
    Routines.printLine(
        "report %s %s %s".formatted(run.taskId(), action.get("report"), GSON.toJson(report)));
  }

  private Object perform(JsonObject action) throws Exception {
    String verb =
        action.keySet().stream().filter(key -> !MODIFIERS.contains(key)).findFirst().orElseThrow();
    Object argument = Values.expand(action.get(verb));
    switch (verb) {
      case "log" -> run.log(argument);
      case "fail" -> throw new IllegalStateException((String) argument);
      case "crash" -> throw new AssertionError(3);
      case "give_up" -> throw new GiveUp((String) argument);
      case "snooze" -> throw new Snooze(Values.seconds(argument));
      case "sleep" -> Thread.sleep(Values.seconds(argument).toMillis());
      case "gate" -> Routines.passGate((String) argument, run);
      case "wait" -> Routines.await(run);
      case "describe" -> Routines.describe(run);
      case "parents" -> Routines.parents(run);
      case "flood" -> Routines.flood(run);
      case "decode" -> run.data(Routines.Details.class);
      case "checkpoint" -> run.checkpoint(argument);
      case "set_result" -> run.setResult(argument);
      case "outside" -> performOnNewThread(action.get(verb));
      case "group" -> {
        return run.group().orElse(null);
      }
      case "last_checkpoint" -> {
        return run.lastCheckpoint(JsonElement.class).orElse(null);
      }
      case "results" -> {
        return results.stream().map(Actions::describe).toList();
      }
      case "count_results" -> {
        return countResults();
      }
      case "step", "step_once" -> {
        Steps steps = action.has("in_transaction") ? run.on(connectionFor(action)) : run;
        JsonElement work = action.has("work") ? action.get("work") : new JsonArray();
        return new StepActions(run, action).step(steps, verb, () -> performAll(work));
      }
      case "delay", "wait_for_signal" -> {
        return new StepActions(run, action).await(verb);
      }
      default -> {
        return performOn(connectionFor(action), verb, action);
      }
    }
    return null;
  }

  private Connection connectionFor(JsonObject action) throws SQLException {
    JsonElement via = action.has("via") ? action.get("via") : script.get("via");
    return connections.get(via == null ? "app" : via.getAsString());
  }

  private Object performOn(Connection connection, String verb, JsonObject action) throws Exception {
    Object argument = Values.expand(action.get(verb));
    switch (verb) {
      case "effect" ->
          Connections.query(
              connection,
              "INSERT INTO Effect VALUES ('%s', %s, %s, %s)"
                  .formatted(run.taskId(), run.round(), run.shard().index(), run.attempt()));
      case "join" -> joined = run.join(connection);
      case "commit" -> connection.commit();
      case "commit_and_wake" -> tasksOn(connection).commit();
      case "rollback" -> connection.rollback();
      case "complete" -> takeJoined(connection).complete();
      case "mark_checkpoint" -> takeJoined(connection).checkpoint(argument);
      case "transaction" -> {
        Run.Work<Exception> work = () -> performAll(action.get(verb));
        if (action.has("with_checkpoint")) {
          run.inTransaction(connection, Values.expand(action.get("with_checkpoint")), work);
        } else {
          run.inTransaction(connection, work);
        }
      }
      case "sql" -> {
        return Connections.query(connection, (String) argument);
      }
      default -> {
        return new Scheduling(tasksOn(connection), run.taskId()).perform(verb, argument);
      }
    }
    return null;
  }

  /** Joins now, unless an earlier action has. */
  private JoinedTransaction takeJoined(Connection connection) throws SQLException {
    JoinedTransaction transaction = joined != null ? joined : run.join(connection);
    joined = null;
    return transaction;
  }

  private JdbcTasks tasksOn(Connection connection) {
    return tasks.computeIfAbsent(connection, Tasks::on);
  }

  private void performOnNewThread(JsonElement actions) throws Exception {
    var work =
        new FutureTask<Void>(
            () -> {
              performAll(actions);
              return null;
            });
    new Thread(work).start();
    work.get();
  }

  private Map<String, Long> countResults() {
    long inOrder =
        IntStream.range(0, results.size()).filter(at -> results.get(at).shard() == at).count();
    long characters =
        results.stream().mapToLong(one -> one.result(String.class).orElseThrow().length()).sum();
    return Map.of("in_order", inOrder, "characters", characters);
  }

  private static Result describe(ShardResult one) {
    return new Result(one.shard(), one.outcome(), one.error().orElse(null), one.result());
  }

  private static String kindOf(Throwable error) {
    if (error instanceof Suspended) {
      return "suspended";
    }
    if (error instanceof StepUnknown) {
      return "unknown";
    }
    if (error instanceof Cancelled) {
      return "cancelled";
    }
    if (error instanceof SQLException || error instanceof DatabaseException) {
      return "driver";
    }
    return error instanceof IllegalArgumentException ? "invalid" : "refusal";
  }
}
