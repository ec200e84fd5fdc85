package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.lang.reflect.Type;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.time.Duration;
import java.util.HexFormat;
import java.util.Optional;
import java.util.function.Function;
import taskbell.spi.StepRow;
import taskbell.spi.StepTransaction;

/** One attempt's steps, delays and waits. The guard lets one call in at a time. */
final class StepCalls {
  /** Gives the transaction for the step of this name, or null if a server is to store it. */
  interface Place extends Function<String, StepTransaction> {}

  private record Placed(StepCalls calls, Place place) implements Steps {
    @Override
    public <T, E extends Exception> T step(String name, Type type, Work<T, E> work) throws E {
      return calls.decode(name, calls.step(place, name, "step", work), type);
    }

    @Override
    public <T, E extends Exception> T stepOnce(String name, Type type, Work<T, E> work) throws E {
      return calls.decode(name, calls.step(place, name, "once", work), type);
    }
  }

  private static final int KEY_BYTES = 16;

  private final Run run;
  private final Attempt attempt;
  private final Transactions transactions;
  private final boolean hasSteps;
  private StoredSteps stored;

  StepCalls(Run run, Attempt attempt, boolean hasSteps) {
    this.run = run;
    this.attempt = attempt;
    this.hasSteps = hasSteps;
    transactions = run.transactions;
  }

  Steps in(Place place) {
    return new Placed(this, place);
  }

  /** The framework's transaction if the handler is in it already, and otherwise null. */
  StepTransaction openTransaction(String name) {
    StepTransaction transaction = transactions.ofFramework(name);
    return transaction != null && transaction.isOpen() ? transaction : null;
  }

  <T> Optional<T> waitForSignal(String name, Type type, Duration timeout) {
    JsonElement data = await(name, "signal", timeout);
    return data.isJsonNull() ? Optional.empty() : Optional.ofNullable(decode(name, data, type));
  }

  /** Returns a signal's data or JSON's null, unless it suspends the attempt. */
  JsonElement await(String name, String kind, Duration duration) {
    transactions.guard.enter(name);
    try {
      StepRow earlier = use(name, kind);
      var started = new StepRow(name, kind, null, millis(name, duration));
      StepTransaction transaction = openTransaction(name);
      if (earlier != null) {
        dropRepeatedWrites(transaction);
        if (earlier.isDone()) {
          return earlier.value();
        }
      }
      attempt.throwIfCancelled();
      if (earlier == null && transaction != null) {
        transaction.commit(() -> started);
      }
      JsonObject reply = transactions.empty.pauseFor(() -> attempt.await(started));
      stored.add(started);
      if (!Json.field(reply, "suspend").isJsonNull()) {
        throw transactions.guard.suspend(reply.get("suspend"));
      }
      return Json.field(reply, "value");
    } finally {
      transactions.guard.leave();
    }
  }

  private <E extends Exception> JsonElement step(
      Place place, String name, String kind, Steps.Work<?, E> work) throws E {
    transactions.guard.enter(name);
    try {
      StepRow earlier = use(name, kind);
      StepTransaction transaction = place.apply(name);
      if (earlier != null) {
        dropRepeatedWrites(transaction);
        if (!earlier.isDone()) {
          throw new StepUnknown(name, key(name));
        }
        return earlier.value();
      }
      attempt.throwIfCancelled();
      boolean isOnce = kind.equals("once");
      boolean startsInTransaction =
          isOnce
              && transaction != null
              && (transaction.isOpen() || transactions.marker.hasOneWriter());
      if (startsInTransaction) {
        start(transaction, name);
      }
      StepTransaction.Work<E> toRow =
          () -> {
            // This comes after a new transaction has its connection, so that a pool's timeout does
            // not leave a call unknown that was never made.
            if (isOnce && !startsInTransaction) {
              start(null, name);
            }
            return new StepRow(name, kind, encode(name, work.run(key(name))), null);
          };
      return store(transaction, toRow).value();
    } finally {
      transactions.guard.leave();
    }
  }

  private void start(StepTransaction transaction, String name) {
    attempt.throwIfCancelled();
    store(transaction, () -> new StepRow(name, "once", null, null));
    transactions.guard.startedOnce();
  }

  private StepRow use(String name, String kind) {
    if (transactions.state() != null) {
      throw GiveUp.inStep(name, "an earlier transaction has completed the run");
    }
    if (transactions.open.isWorking()) {
      throw GiveUp.inStep(
          name, "cannot run inside inTransaction or join: use run.on(connection).step instead");
    }
    if (stored == null) {
      stored = hasSteps ? StoredSteps.read(attempt) : new StoredSteps();
    }
    return stored.use(name, kind);
  }

  /** What the handler wrote before the call was committed by the attempt that stored the name. */
  private static void dropRepeatedWrites(StepTransaction transaction) {
    if (transaction != null && transaction.isOpen()) {
      transaction.rollBack();
    }
  }

  private <E extends Exception> StepRow store(
      StepTransaction transaction, StepTransaction.Work<E> work) throws E {
    var row = new StepRow[1];
    if (transaction == null) {
      row[0] = work.run();
      transactions.empty.pauseFor(() -> attempt.step(row[0]));
    } else {
      transaction.commit(() -> row[0] = work.run());
    }
    stored.add(row[0]);
    return row[0];
  }

  private JsonElement encode(String name, Object value) {
    try {
      JsonElement json = run.client.values.encode("the value", value);
      Checks.json("the value", json, Limits.JSON_BYTES);
      return json;
    } catch (IllegalArgumentException error) {
      throw GiveUp.inStep(name, error.getMessage());
    }
  }

  private <T> T decode(String name, JsonElement value, Type type) {
    try {
      return type == Void.class ? null : run.client.values.decode("stored value", value, type);
    } catch (GiveUp error) {
      throw GiveUp.inStep(name, error.getMessage());
    }
  }

  private static long millis(String name, Duration duration) {
    try {
      return Durations.millis("the duration", duration);
    } catch (IllegalArgumentException error) {
      throw GiveUp.inStep(name, error.getMessage());
    }
  }

  private String key(String name) {
    String part = run.phase().orElse(Integer.toString(run.shard().index()));
    String time = Long.toString(run.scheduledAt().toEpochMilli());
    byte[] text = String.join("\n", run.taskId(), time, part, name).getBytes(UTF_8);
    try {
      byte[] digest = MessageDigest.getInstance("SHA-256").digest(text);
      return HexFormat.of().formatHex(digest, 0, KEY_BYTES);
    } catch (NoSuchAlgorithmException error) {
      throw new IllegalStateException("this JDK cannot use SHA-256", error);
    }
  }
}
