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
import taskbell.spi.StepRow;

/**
 * Runs a handler on the test's thread, as a worker would, with no server. Marks run no SQL, so
 * {@code run.join} and {@code run.inTransaction} work on a connection to any database, or on {@link
 * #connection()}.
 *
 * <p>Once the handler has stored a step, each execution is the run's next attempt, with its steps
 * and its checkpoint. A delay or a wait suspends the run until the test ends it.
 */
public final class TestRun {
  private record ShardEnd(String outcome, String error, Object result) {}

  private static final Gson GSON = new Gson();

  private final Map<String, Object> fields = new HashMap<>();
  private final Map<Integer, ShardEnd> shardEnds = new TreeMap<>();
  private final List<Map<String, Object>> parents = new ArrayList<>();
  private final Marks marks = new Marks();
  private final Flow flow = new Flow();

  /** These wait for the execution, because the codec may be set after them. */
  private final List<Runnable> toEncode = new ArrayList<>();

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

  /** Adds a shard's result, for the after-round handler. */
  public TestRun shardSucceeded(int index, Object result) {
    shardEnds.put(index, new ShardEnd("succeeded", null, result));
    return this;
  }

  /** Adds a failed shard, for the after-round handler. */
  public TestRun shardFailed(int index, String error) {
    shardEnds.put(index, new ShardEnd("failed", error, null));
    return this;
  }

  /** Runs the worker's handler {@code before} or {@code after} the round, instead of a shard. */
  public TestRun phase(String phase) {
    return set("phase", phase);
  }

  /** A step that an earlier attempt stored, so that its work is not called. */
  public TestRun storedStep(String name, Object value) {
    toEncode.add(() -> flow.add(new StepRow(name, "step", JsonValues.encode(codec, value), null)));
    return this;
  }

  /** A {@code stepOnce} that an earlier attempt started, as if its worker died in the call. */
  public TestRun unknownStep(String name) {
    flow.add(new StepRow(name, "once", null, null));
    return this;
  }

  /** Ends this delay, whether the run has reached it or not. */
  public TestRun skipDelay(String name) {
    flow.skippedDelays.add(name);
    return this;
  }

  /** Ends every delay at once. */
  public TestRun skipDelays() {
    flow.skipsAllDelays = true;
    return this;
  }

  /** Sends a signal, whether the run waits for it yet or not. The data may be null. */
  public TestRun signal(String name, Object data) {
    toEncode.add(() -> flow.signals.putIfAbsent(name, encodeColumn(data)));
    return this;
  }

  /** Delivers a signal that the code under test has sent to this run's task. */
  public TestRun signal(SentSignal signal) {
    if (!signal.taskId().equals(fields.get("task_id"))) {
      throw new AssertionError(signal + " is not for this run's task, " + fields.get("task_id"));
    }
    return signal(signal.name(), JsonValues.parse(signal.data()));
  }

  /** Lets the wait for this signal time out, unless the signal has been sent. */
  public TestRun timeOut(String name) {
    flow.timedOut.add(name);
    return this;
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

  /** Runs the handler that the worker has for the type. It needs no server, app or token. */
  public RunReport execute(Worker.Builder worker) {
    return execute(worker, message());
  }

  public RunReport executeAfterRound(AfterRoundHandler handler) {
    JsonObject message = message();
    message.addProperty("phase", "after");
    return execute(newWorker().afterRound(resolveType(), handler), message);
  }

  private RunReport execute(Worker.Builder worker, JsonObject message) {
    marks.clear();
    toEncode.forEach(Runnable::run);
    toEncode.clear();
    message.addProperty("has_steps", !flow.rows.isEmpty());
    var gateway = new RecordingGateway(marks, flow, results(), isTakenBack);
    Outcome outcome = worker.runLocally(message, gateway);
    marks.committedSteps().forEach(flow::add);
    if (!flow.rows.isEmpty()) {
      attempt(message.get("attempt").getAsInt() + 1);
      marks.committed("checkpoint", true).forEach(this::checkpoint);
    }
    return new RunReport(gateway, marks, flow, outcome.error(), codec);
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
