package taskbell.test;

import com.google.gson.Gson;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import taskbell.AfterRoundHandler;
import taskbell.DataHandler;
import taskbell.Handler;
import taskbell.JsonCodec;
import taskbell.TaskType;
import taskbell.Worker;
import taskbell.spi.Outcome;

/**
 * Runs a handler on the test's thread, as a worker would, with no server. Marks run no SQL, so
 * {@code run.join} and {@code run.inTransaction} work on a connection to any database, or on {@link
 * #connection()}.
 */
public final class TestRun {
  private record ShardEnd(String outcome, String error, Object result) {}

  private static final Gson GSON = new Gson();

  private final Map<String, Object> fields = new HashMap<>();
  private final Map<Integer, ShardEnd> shardEnds = new TreeMap<>();
  private final List<Map<String, Object>> parents = new ArrayList<>();
  private final Marks marks = new Marks();
  private JsonCodec codec = JsonCodec.standard();
  private String type;
  private Object data;
  private Object context;
  private Object checkpoint;
  private boolean isTakenBack;

  /** The first attempt at the only shard of round 0, with empty data. */
  public TestRun() {
    fields.putAll(Map.of("run_id", "1", "task_id", "test", "origin", "schedule", "round", 0));
    fields.putAll(
        Map.of("attempt", 1, "fencing_token", 1, "shard", Map.of("index", 0, "count", 1)));
    fields.put("scheduled_at", Instant.now().toString());
  }

  /** A run with this data. Its class's {@link TaskType}, if it has one, is the run's type. */
  public static TestRun of(Object data) {
    return new TestRun().data(data);
  }

  /** A run of a task that the code under test has scheduled. */
  public static TestRun of(ScheduledTask task) {
    return of(JsonValues.parse(task.data()))
        .type(task.type())
        .taskId(task.id())
        .group(task.group())
        .context(JsonValues.parse(task.context()));
  }

  public TestRun type(String type) {
    this.type = type;
    return this;
  }

  public TestRun taskId(String id) {
    return set("task_id", id);
  }

  /** The task's group, or null for none. */
  public TestRun group(String group) {
    fields.put("group", group);
    return this;
  }

  /** The handler gets it through JSON, as it would from a server. */
  public TestRun data(Object data) {
    this.data = data;
    return this;
  }

  public TestRun context(Object context) {
    this.context = context;
    return this;
  }

  public TestRun round(long round) {
    return set("round", round);
  }

  public TestRun attempt(int attempt) {
    return set("attempt", attempt);
  }

  public TestRun scheduledAt(Instant time) {
    return set("scheduled_at", time.toString());
  }

  public TestRun shard(int index, int count) {
    return set("shard", Map.of("index", Objects.checkIndex(index, count), "count", count));
  }

  public TestRun shard(int index, int count, String parameter) {
    Objects.checkIndex(index, count);
    return set("shard", Map.of("index", index, "count", count, "parameter", parameter));
  }

  /** Adds the round of a parent that this round follows. */
  public TestRun parent(String id, long round, Instant scheduledAt) {
    parents.add(Map.of("id", id, "round", round, "scheduled_at", scheduledAt.toString()));
    return this;
  }

  /** The checkpoint that an earlier attempt saved. */
  public TestRun checkpoint(Object value) {
    checkpoint = value;
    return this;
  }

  /** Adds a shard's result, for the step after the round. */
  public TestRun shardSucceeded(int index, Object result) {
    shardEnds.put(index, new ShardEnd("succeeded", null, result));
    return this;
  }

  /** Adds a failed shard, for the step after the round. */
  public TestRun shardFailed(int index, String error) {
    shardEnds.put(index, new ShardEnd("failed", error, null));
    return this;
  }

  /** Runs a worker's step {@code before} or {@code after} the round, instead of its handler. */
  public TestRun step(String step) {
    return set("step", step);
  }

  /** Refuses the handler's marks, as when the run has moved to another worker. */
  public TestRun takenBack() {
    isTakenBack = true;
    return this;
  }

  /** The codec for the values above, and for a handler that is not a worker's. */
  public TestRun codec(JsonCodec codec) {
    this.codec = Objects.requireNonNull(codec);
    return this;
  }

  /** A connection that can commit and roll back, but runs no SQL. It starts in a transaction. */
  public Connection connection() {
    return WatchedConnection.of(null, marks);
  }

  /**
   * Wraps a real connection, so that a mark counts only once it is committed. On a connection that
   * is not wrapped, a mark counts if the handler then returns.
   */
  public Connection watch(Connection connection) {
    return WatchedConnection.of(Objects.requireNonNull(connection), marks);
  }

  public RunReport execute(Handler handler) {
    Worker.Builder worker = newWorker().handle(resolveType(), handler);
    return execute(worker.beforeRound(resolveType(), handler));
  }

  public <T> RunReport execute(Class<T> dataClass, DataHandler<? super T> handler) {
    return execute(run -> handler.handle(run, run.data(dataClass)));
  }

  /**
   * Runs the handler or step that the worker has for the type. It needs no server, app or token.
   */
  public RunReport execute(Worker.Builder worker) {
    return execute(worker, message());
  }

  public RunReport executeAfterRound(AfterRoundHandler step) {
    JsonObject message = message();
    message.addProperty("step", "after");
    return execute(newWorker().afterRound(resolveType(), step), message);
  }

  private RunReport execute(Worker.Builder worker, JsonObject message) {
    marks.clear();
    var gateway = new RecordingGateway(marks, results(), isTakenBack);
    Outcome outcome = worker.runLocally(message, gateway);
    return new RunReport(gateway, marks, outcome.error(), codec);
  }

  private Worker.Builder newWorker() {
    return Worker.builder().codec(codec);
  }

  private String resolveType() {
    TaskType annotation = data == null ? null : data.getClass().getAnnotation(TaskType.class);
    return type != null ? type : annotation != null ? annotation.value() : "test";
  }

  private JsonObject message() {
    JsonObject message = GSON.toJsonTree(fields).getAsJsonObject();
    message.addProperty("type", resolveType().strip().toLowerCase(Locale.ROOT));
    message.add("parents", GSON.toJsonTree(parents));
    message.add("data", encodeColumn(data));
    message.add("context", encodeColumn(context));
    message.add("checkpoint", JsonValues.encode(codec, checkpoint));
    return message;
  }

  /** A server sends an empty object for a column that is not set. */
  private JsonElement encodeColumn(Object value) {
    JsonElement json = JsonValues.encode(codec, value);
    return json.isJsonNull() ? new JsonObject() : json;
  }

  private JsonArray results() {
    var results = new JsonArray();
    shardEnds.forEach(
        (index, end) -> {
          var result = new JsonObject();
          result.addProperty("shard", index);
          result.addProperty("outcome", end.outcome());
          result.addProperty("error", end.error());
          result.add("result", JsonValues.encode(codec, end.result()));
          results.add(result);
        });
    return results;
  }

  private TestRun set(String field, Object value) {
    fields.put(field, Objects.requireNonNull(value));
    return this;
  }
}
