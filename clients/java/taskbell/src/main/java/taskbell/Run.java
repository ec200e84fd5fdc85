package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.lang.reflect.Type;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import taskbell.spi.RunControl;

/** One attempt at one shard of a task's round. Any thread may use it. */
public final class Run implements Steps {
  /** The run's shard. {@code parameter} is null unless the task has {@code shard_params}. */
  public record Shard(int index, int count, String parameter) {}

  /**
   * The round of a parent (a task in {@code after}) that this round follows. {@code round} is null
   * if the parent had no round. {@code scheduledAt} is then null too if the parent has no schedule.
   */
  public record Parent(String id, Long round, Instant scheduledAt) {}

  /** The writes of one transaction. */
  @FunctionalInterface
  public interface Work<E extends Exception> {
    void run() throws E;
  }

  static final ThreadLocal<Run> CURRENT = new ThreadLocal<>();

  final TaskClient client;

  /** The worker's canary version, or null. */
  final String canary;

  final Transactions transactions;
  private final JsonObject message;
  private final Attempt attempt;
  private final Values values;
  private final StepCalls steps;

  Run(JsonObject message, Attempt attempt, TaskClient client, String canary) {
    this.message = message;
    this.attempt = attempt;
    this.client = client;
    this.canary = canary;
    values = client.values;
    transactions = new Transactions(attempt, attempt.link.marker(attempt, this), values);
    steps = new StepCalls(this, attempt, "true".equals(Json.string(message, "has_steps")));
  }

  /** The run whose handler this thread is executing. */
  public static Optional<Run> current() {
    return Optional.ofNullable(CURRENT.get());
  }

  public String taskId() {
    return Json.string(message, "task_id");
  }

  public String type() {
    return Json.string(message, "type");
  }

  /** The task's owner, such as a tenant. Empty if the task has none. */
  public Optional<String> group() {
    return Optional.ofNullable(Json.string(message, "group"));
  }

  /** The row's {@code dataMap}, which need not be an object. */
  public JsonElement data() {
    return message.get("data");
  }

  /** The data as your own record or class. If it cannot be decoded, the run fails permanently. */
  public <T> T data(Class<T> type) {
    return values.decode("data", data(), type);
  }

  /** The data as a generic type, such as {@code List<Order>}. */
  public <T> T data(Type type) {
    return values.decode("data", data(), type);
  }

  public JsonElement context() {
    return message.get("context");
  }

  /** The context as your own class. If it cannot be decoded, the run fails permanently. */
  public <T> T context(Class<T> type) {
    return values.decode("context", context(), type);
  }

  /** {@code before} or {@code after} in a before-round or after-round handler. Empty in a shard. */
  public Optional<String> phase() {
    return Optional.ofNullable(Json.string(message, "phase"));
  }

  /** The round's number, starting at 0. */
  public long round() {
    return message.get("round").getAsLong();
  }

  /** The attempt's number, starting at 1. Every start counts. */
  public int attempt() {
    return message.get("attempt").getAsInt();
  }

  public Shard shard() {
    JsonObject shard = message.getAsJsonObject("shard");
    int index = shard.get("index").getAsInt();
    return new Shard(index, shard.get("count").getAsInt(), Json.string(shard, "parameter"));
  }

  public Instant scheduledAt() {
    return Instant.parse(Json.string(message, "scheduled_at"));
  }

  /** One entry for each task in the row's {@code after}, in that order. */
  public List<Parent> parents() {
    var parents = new ArrayList<Parent>();
    for (JsonElement element : message.getAsJsonArray("parents")) {
      JsonObject parent = element.getAsJsonObject();
      String round = Json.string(parent, "round");
      String time = Json.string(parent, "scheduled_at");
      parents.add(
          new Parent(
              Json.string(parent, "id"),
              round == null ? null : Long.valueOf(round),
              time == null ? null : Instant.parse(time)));
    }
    return List.copyOf(parents);
  }

  /** Why the round was opened, such as {@code schedule}. */
  public String origin() {
    return Json.string(message, "origin");
  }

  /**
   * A number that increases with each attempt in the app, so that an external system can reject a
   * stale worker.
   */
  public long fencingToken() {
    return message.get("fencing_token").getAsLong();
  }

  public Optional<String> traceparent() {
    return Optional.ofNullable(Json.string(message, "traceparent"));
  }

  /** Adds text to the run's output in the console and the history. It never blocks. */
  public void log(Object text) {
    attempt.output.write(String.valueOf(text));
  }

  /** Reports progress. A {@code total} of 0 means unknown. It never blocks. */
  public void progress(long done, long total) {
    if (done < 0 || total < 0) {
      throw new IllegalArgumentException("progress cannot be negative: " + done + " of " + total);
    }
    attempt.output.setProgress(done, total);
  }

  /**
   * Saves up to 64 KiB of JSON for the next attempt, and blocks until it is saved. In a transaction
   * that the Spring Boot starter knows of, it is saved when that commits.
   *
   * @throws Cancelled if the run is lost first
   * @throws IllegalStateException inside {@code inTransaction} or {@link #join}, which take their
   *     own checkpoints
   */
  public void checkpoint(Object value) {
    transactions.checkpoint(value);
  }

  /**
   * Joins a transaction that you or your framework will commit. Call it before the first write, so
   * that a server can end the transaction if this process freezes.
   *
   * <pre>{@code
   * try (var transaction = run.join(connection)) {
   *   stock.release(connection, order);
   *   transaction.complete();
   *   connection.commit();
   * }
   * }</pre>
   *
   * @throws IllegalStateException if the connection is in auto-commit mode, or this thread is in
   *     another of the run's transactions
   */
  public JoinedTransaction join(Connection connection) throws SQLException {
    return transactions.join(connection);
  }

  /**
   * Does the work on the connection, completes the run and commits. Any exception rolls back.
   * Auto-commit is turned off meanwhile.
   *
   * @throws Cancelled if the run is no longer this worker's
   * @throws GiveUp if the work has ended the transaction, by a commit, a rollback, DDL or a
   *     deadlock that it caught
   * @throws IllegalStateException if the call is nested, another thread's has the connection, or
   *     that is not to the app's database
   */
  public <E extends Exception> void inTransaction(Connection connection, Work<E> work)
      throws SQLException, E {
    transactions.requireOutsideStep();
    transactions.execute(connection, work, Transaction::complete);
  }

  /** Like {@link #inTransaction(Connection, Work)}, but commits the work with a checkpoint. */
  public <E extends Exception> void inTransaction(
      Connection connection, Object checkpoint, Work<E> work) throws SQLException, E {
    transactions.requireOutsideStep();
    // This refuses a bad value before the work, which may still change a good one.
    transactions.encodeCheckpoint(checkpoint);
    transactions.execute(connection, work, transaction -> transaction.checkpoint(checkpoint));
  }

  @Override
  public <T, E extends Exception> T step(String name, Type type, Steps.Work<T, E> work) throws E {
    return steps.in(transactions::ofFramework).step(name, type, work);
  }

  @Override
  public <T, E extends Exception> T stepOnce(String name, Type type, Steps.Work<T, E> work)
      throws E {
    return steps.in(transactions::ofFramework).stepOnce(name, type, work);
  }

  /**
   * Steps whose writes on this connection commit with their values. If auto-commit is off, so do
   * the writes before the call, and those are rolled back if the step is stored already.
   */
  public Steps on(Connection connection) {
    var transaction = new ConnectionSteps(transactions, Objects.requireNonNull(connection));
    return steps.in(name -> transaction);
  }

  /**
   * Steps for which the Spring Boot starter opens no transaction, so that a slow call holds no
   * connection. A {@code @Transactional} handler holds one regardless.
   */
  public Steps withoutTransaction() {
    return steps.in(steps::openTransaction);
  }

  /**
   * Goes on after this long, counted from the first attempt that got here. Until then it throws
   * {@link Suspended}, and the run holds no slot or mutex.
   */
  public void delay(String name, Duration duration) {
    steps.await(name, "delay", duration);
  }

  /**
   * Returns the data of the {@linkplain Tasks#signal signal} with this name, or nothing after the
   * timeout. Until then it suspends the run, as {@link #delay} does.
   */
  public <T> Optional<T> waitForSignal(String name, Class<T> type, Duration timeout) {
    return steps.waitForSignal(name, type, timeout);
  }

  /** Waits for a signal whose data has a generic type. */
  public <T> Optional<T> waitForSignal(String name, Type type, Duration timeout) {
    return steps.waitForSignal(name, type, timeout);
  }

  /**
   * Sets up to 16 KiB of JSON for the after-round handler and {@link Tasks#waitForResult}. More
   * fails the run permanently. Call it before the run is completed in a transaction.
   */
  public void setResult(Object value) {
    transactions.setResult(value);
  }

  /**
   * The last checkpoint that an earlier attempt saved. If it cannot be decoded, the run fails
   * permanently.
   */
  public <T> Optional<T> lastCheckpoint(Class<T> type) {
    return values.decodeIfPresent("checkpoint", Json.field(message, "checkpoint"), type);
  }

  /** The last checkpoint as a generic type. */
  public <T> Optional<T> lastCheckpoint(Type type) {
    return values.decodeIfPresent("checkpoint", Json.field(message, "checkpoint"), type);
  }

  /** Whether the handler must stop. Its thread is interrupted too. */
  public boolean isCancelled() {
    return attempt.check() != null;
  }

  /** Throws {@link Cancelled} if the handler must stop. */
  public void checkCancelled() {
    attempt.throwIfCancelled();
  }

  /**
   * For frameworks.
   *
   * @hidden
   */
  public RunControl control() {
    return transactions;
  }

  @Override
  public String toString() {
    return "%s (round %s, shard %s, attempt %s)"
        .formatted(taskId(), round(), shard().index(), attempt());
  }

  List<ShardResult> shardResults() {
    return attempt.readPages("results").stream()
        .map(fields -> new ShardResult(fields, values))
        .toList();
  }
}
