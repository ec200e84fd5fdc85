package taskbell;

import static java.lang.System.Logger.Level.WARNING;

import com.google.gson.Gson;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.sql.Connection;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.Supplier;
import taskbell.spi.ConnectionSource;
import taskbell.spi.TaskStore;

/**
 * The settings for scheduling: how data becomes JSON, and which servers to wake after a commit.
 * Build one and share it between threads. It holds no connection, and needs no closing.
 */
public final class TaskClient {
  final Values values;
  final WakeUps wakeUps;
  final Supplier<String> traceparent;
  private final Function<Class<?>, String> types;

  TaskClient(
      JsonCodec codec,
      WakeUps wakeUps,
      Function<Class<?>, String> types,
      Supplier<String> traceparent) {
    values = new Values(codec);
    this.wakeUps = wakeUps;
    this.types = types;
    this.traceparent = traceparent;
  }

  public static Builder builder() {
    return new Builder();
  }

  /** In a handler, the worker's client. Elsewhere, one that the environment configures. */
  static TaskClient current() {
    return Run.current().map(run -> run.client).orElseGet(() -> FromEnvironment.CLIENT);
  }

  /** Schedules and edits tasks on this connection, in its transaction if it has one. */
  public JdbcTasks on(Connection connection) {
    return new ConnectionTasks(this, Objects.requireNonNull(connection));
  }

  /**
   * For frameworks. The result is as thread-safe as the source.
   *
   * @hidden
   */
  public Tasks on(ConnectionSource source) {
    return on(new JdbcStore(source, wakeUps));
  }

  /**
   * For the test kit.
   *
   * @hidden
   */
  public Tasks on(TaskStore store) {
    return new ValidatingTasks(this, store);
  }

  /**
   * For the test kit.
   *
   * @hidden
   */
  public JsonCodec codec() {
    return values.codec();
  }

  /**
   * For the test kit.
   *
   * @hidden
   */
  public String typeOf(Class<?> data) {
    return TaskTypes.of(data, types);
  }

  private static final class FromEnvironment {
    static final TaskClient CLIENT = builder().build();
  }

  /**
   * Configures a client. The servers, app and token are as for a {@link Worker.Builder}, with the
   * same variables as defaults. Without servers, tasks are found at a server's next poll.
   */
  public static final class Builder {
    private String servers;
    private String app;
    private Tokens tokens;
    private JsonCodec codec = JsonCodec.standard();
    private Function<Class<?>, String> types = unannotated -> null;
    private Supplier<String> traceparent = () -> null;

    private Builder() {}

    /** The servers to wake. With no URLs, it wakes none, whatever the environment says. */
    public Builder servers(String... urls) {
      servers = String.join(",", urls);
      return this;
    }

    public Builder app(String name) {
      app = name;
      return this;
    }

    public Builder token(String text) {
      tokens = new Tokens(Objects.requireNonNull(text, "the token is null"));
      return this;
    }

    public Builder tokenFile(Path file) {
      tokens = new Tokens(file);
      return this;
    }

    /** The Gson for data and contexts, if they need your adapters or naming policy. */
    public Builder gson(Gson gson) {
      return codec(JsonCodec.of(gson));
    }

    /** Replaces {@link JsonCodec#standard}, for example to use another JSON library. */
    public Builder codec(JsonCodec codec) {
      this.codec = Objects.requireNonNull(codec);
      return this;
    }

    /** Gives the type for a class of data that has no {@link TaskType}, or null. */
    public Builder types(Function<Class<?>, String> lookup) {
      types = Objects.requireNonNull(lookup);
      return this;
    }

    /**
     * Gives the current span's W3C {@code traceparent}, for the context of new tasks. If it gives
     * null in a handler, they get the attempt's.
     */
    public Builder traceparent(Supplier<String> current) {
      traceparent = Objects.requireNonNull(current);
      return this;
    }

    /** Throws {@link IllegalArgumentException} if servers were given, and cannot be used. */
    public TaskClient build() {
      return new TaskClient(codec, new WakeUps(settings()), types, traceparent);
    }

    private Settings settings() {
      if (servers != null) {
        return servers.isBlank() ? null : Settings.find(servers, app, tokens);
      }
      try {
        boolean hasServers = Settings.readEnv("TASKBELL_GATEWAY_URL") != null;
        return hasServers ? Settings.find(null, app, tokens) : null;
      } catch (IllegalArgumentException | UncheckedIOException error) {
        // Scheduling works without wake-ups, so an incomplete environment must not stop it.
        Log.LOGGER.log(WARNING, "new tasks will wait for a server's poll: " + error.getMessage());
        return null;
      }
    }
  }
}
