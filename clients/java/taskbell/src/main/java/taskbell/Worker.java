package taskbell;

import static java.lang.System.Logger.Level.ERROR;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicBoolean;
import taskbell.spi.AttemptInterceptor;
import taskbell.spi.LocalGateway;
import taskbell.spi.Outcome;

/** Takes an app's runs from a server's gateway, and calls their handlers. */
public final class Worker implements AutoCloseable {
  private final Supervisor supervisor;
  private final AtomicBoolean started = new AtomicBoolean();
  private final CompletableFuture<Void> ended = new CompletableFuture<>();

  private Worker(Supervisor supervisor) {
    this.supervisor = supervisor;
  }

  public static Builder builder() {
    return new Builder();
  }

  /**
   * Runs until SIGTERM, Ctrl-C or {@link #close}. It waits for servers that are down.
   *
   * @throws GatewayException if every server refuses the token, or one refuses a setting
   */
  public void run() {
    Runtime.getRuntime().addShutdownHook(new Thread(this::close, "taskbell-shutdown"));
    try {
      start().join();
    } catch (CompletionException failure) {
      throw failure.getCause() instanceof GatewayException refusal ? refusal : failure;
    }
  }

  /**
   * Runs in the background until {@link #close}, without a shutdown hook. The future completes when
   * the worker has stopped, or fails with the exception that {@link #run} would throw.
   */
  public CompletableFuture<Void> start() {
    if (started.getAndSet(true)) {
      throw new IllegalStateException("the worker has been started already");
    }
    var thread = new Thread(this::work, "taskbell-worker");
    thread.setDaemon(false);
    thread.start();
    return ended.copy();
  }

  /** Starts what {@link #close} does, without waiting for it. */
  public void requestStop() {
    supervisor.requestStop();
  }

  /** Stops taking runs, cancels the handlers that outlast the grace period, and waits for them. */
  @Override
  public void close() {
    supervisor.requestStop();
    if (started.get()) {
      ended.exceptionally(logged -> null).join();
    }
  }

  /** Whether the worker is connected, and how busy it is. */
  public WorkerState state() {
    return supervisor.state();
  }

  private void work() {
    try {
      supervisor.work();
      ended.complete(null);
    } catch (Throwable error) {
      Log.LOGGER.log(ERROR, "the worker has stopped: " + error);
      ended.completeExceptionally(error);
    }
  }

  /** Configures a worker. An omitted setting is read from the variable that its method names. */
  public static final class Builder {
    private final Handlers handlers = new Handlers();
    private final List<AttemptInterceptor> interceptors = new ArrayList<>();
    private final List<Recurring> recurring = new ArrayList<>();
    private String servers;
    private String app;
    private Tokens tokens;
    private String canary = Settings.readEnv("TASKBELL_CANARY");
    private int slots = 16;
    private boolean reusesThreads;
    private Duration grace = Duration.ofSeconds(30);
    private JsonCodec codec = JsonCodec.standard();

    private Builder() {}

    /**
     * The servers' URLs, which are tried in order. {@code ws://} and {@code wss://} use a
     * WebSocket, and {@code http://} and {@code https://} use long polling. Defaults to the
     * comma-separated {@code TASKBELL_GATEWAY_URL}.
     */
    public Builder servers(String... urls) {
      servers = String.join(",", urls);
      return this;
    }

    /** The app's name in the server's configuration. Defaults to {@code TASKBELL_APP}. */
    public Builder app(String name) {
      app = name;
      return this;
    }

    /** The gateway token. Defaults to {@code TASKBELL_GATEWAY_TOKEN}. */
    public Builder token(String text) {
      tokens = new Tokens(Objects.requireNonNull(text, "the token is null"));
      return this;
    }

    /**
     * A file with the gateway token, which is read again for each new session. Defaults to {@code
     * TASKBELL_GATEWAY_TOKEN_FILE}.
     */
    public Builder tokenFile(Path file) {
      tokens = new Tokens(file);
      return this;
    }

    /** Makes this worker a canary of the given version. Defaults to {@code TASKBELL_CANARY}. */
    public Builder canary(String version) {
      canary = version;
      return this;
    }

    /** How many runs the worker executes at once; 16 by default. */
    public Builder slots(int count) {
      slots = count;
      return this;
    }

    /**
     * Makes short handlers faster, but what one leaves in a thread-local variable, such as an open
     * transaction, then reaches a later run. By default each run gets a new thread.
     */
    public Builder reuseThreads(boolean reuse) {
      reusesThreads = reuse;
      return this;
    }

    /** How long handlers get to finish when the worker stops; 30 seconds by default. */
    public Builder shutdownGrace(Duration period) {
      grace = Objects.requireNonNull(period);
      return this;
    }

    /** The Gson for data and checkpoints, if they need your adapters or naming policy. */
    public Builder gson(Gson gson) {
      return codec(JsonCodec.of(gson));
    }

    /** Replaces {@link JsonCodec#standard}, for example to use another JSON library. */
    public Builder codec(JsonCodec codec) {
      this.codec = Objects.requireNonNull(codec);
      return this;
    }

    public Builder handle(String type, Handler handler) {
      return handle(type, new HandlerOptions(), handler);
    }

    public Builder handle(String type, HandlerOptions options, Handler handler) {
      handlers.add(type, options, Objects.requireNonNull(handler));
      return this;
    }

    /** Handles the type that the class's {@link TaskType} names, and decodes its data. */
    public <T> Builder handle(Class<T> data, DataHandler<? super T> handler) {
      return handle(data, new HandlerOptions(), handler);
    }

    public <T> Builder handle(
        Class<T> data, HandlerOptions options, DataHandler<? super T> handler) {
      Objects.requireNonNull(handler);
      String type = TaskTypes.of(data, unannotated -> null);
      return handle(type, options, run -> handler.handle(run, run.data(data)));
    }

    /** Runs once before each round of a type that this worker handles. The shards wait for it. */
    public Builder beforeRound(String type, Handler handler) {
      handlers.addPhase("before", type, Objects.requireNonNull(handler));
      return this;
    }

    /** Runs once after each round of a type that this worker handles, with the shards' results. */
    public Builder afterRound(String type, AfterRoundHandler handler) {
      Objects.requireNonNull(handler);
      handlers.addPhase("after", type, run -> handler.handle(run, run.shardResults()));
      return this;
    }

    /**
     * For frameworks. The first interceptor is the outermost.
     *
     * @hidden
     */
    public Builder intercept(AttemptInterceptor interceptor) {
      interceptors.add(Objects.requireNonNull(interceptor));
      return this;
    }

    /**
     * For the test kit: executes one {@code run} message on this thread, with no server.
     *
     * @hidden
     */
    public Outcome runLocally(JsonObject message, LocalGateway gateway) {
      return new LocalLink(gateway).execute(dispatcher(null), message);
    }

    /** Declares a task when the worker starts. */
    public Builder recurring(Recurring task) {
      recurring.add(task);
      return this;
    }

    /** Throws {@link IllegalArgumentException} if a setting is missing or cannot be used. */
    public Worker build() {
      var settings = Settings.find(servers, app, tokens);
      var values = new Values(codec);
      JsonObject registration =
          Json.object(
              "instance", Token.nonce(),
              "host", host(),
              "pid", ProcessHandle.current().pid(),
              "slots", slots,
              "canary", canary,
              "types", handlers.registration(),
              "recurring", recurring.stream().map(task -> task.toJson(values)).toList());
      return new Worker(
          new Supervisor(settings, registration, dispatcher(settings), grace, reusesThreads));
    }

    private Dispatcher dispatcher(Settings settings) {
      var client = new TaskClient(codec, new WakeUps(settings), unannotated -> null, () -> null);
      return new Dispatcher(handlers.snapshot(), List.copyOf(interceptors), client, canary);
    }

    private static String host() {
      try {
        return InetAddress.getLocalHost().getHostName();
      } catch (UnknownHostException unresolved) {
        return Objects.requireNonNullElse(Settings.readEnv("HOSTNAME"), "unknown");
      }
    }
  }
}
