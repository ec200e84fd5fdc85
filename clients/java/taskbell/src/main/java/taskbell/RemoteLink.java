package taskbell;

import static java.lang.System.Logger.Level.INFO;
import static java.lang.System.Logger.Level.WARNING;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.gson.JsonObject;
import java.net.URI;
import java.net.http.HttpClient;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.BooleanSupplier;

/** Keeps a session open with one of the servers, and renews the leases through it. */
final class RemoteLink implements Link {
  /** Keeps track of the worker's runs. The supervisor implements it. */
  interface RunTracker {
    List<String> runIds();

    void onRequest(String kind, JsonObject body);

    void extend(JsonObject leases, long sinceNanos);

    void markLost(String runId);
  }

  private static final Duration REG_TIMEOUT = Duration.ofSeconds(30);
  private static final Duration BYE_TIMEOUT = Duration.ofSeconds(2);
  private static final Duration CHECK_TIMEOUT = Duration.ofSeconds(5);
  // These are short because running handlers must reach a server before their leases expire.
  private static final long MIN_RECONNECT_DELAY_MS = 50;
  private static final long MAX_RECONNECT_DELAY_MS = 1000;
  private static final long RETRY_DELAY_MS = 100;
  private static final long REGISTRATION_POLL_MS = 5;

  /** Errors in the worker's own registration or messages, which reconnecting cannot fix. */
  private static final Set<String> FATAL_CODES = Set.of("invalid", "malformed", "too_large");

  private final Settings settings;
  private final JsonObject registration;
  private final RunTracker tracker;
  private final HttpClient http =
      HttpClient.newBuilder()
          .version(HttpClient.Version.HTTP_1_1)
          .connectTimeout(Transport.CONNECT_TIMEOUT)
          .build();
  private final CountDownLatch closed = new CountDownLatch(1);

  /** The latest error code of each server since the last successful registration. */
  private final Map<URI, String> lastErrors = new HashMap<>();

  private volatile Session session;
  private volatile MarkStatements statements;
  private volatile boolean connected;
  private volatile String lastError;
  private volatile boolean stopping;
  private volatile GatewayException fatalError;

  RemoteLink(Settings settings, JsonObject registration, RunTracker tracker) {
    this.settings = settings;
    this.registration = registration;
    this.tracker = tracker;
  }

  /** The error that stopped the connection permanently, or null. */
  GatewayException fatalError() {
    return fatalError;
  }

  boolean isConnected() {
    return connected && !isClosed();
  }

  /** Why the last session or connection attempt ended, or null while there is a session. */
  String lastError() {
    return lastError;
  }

  /** Connects and reconnects until the connection is closed or a fatal error occurs. */
  void maintain() throws InterruptedException {
    long delay = MIN_RECONNECT_DELAY_MS;
    while (true) {
      for (URI url : settings.urls()) {
        for (var tokens = settings.tokens().candidates().iterator(); tokens.hasNext(); ) {
          Token token = tokens.next();
          var next = new Session(http, url, tracker::onRequest);
          try {
            Duration interval = next.authenticate(settings.app(), token);
            settings.tokens().setAccepted(token);
            register(next, url);
            delay = MIN_RECONNECT_DELAY_MS;
            sendHeartbeats(next, interval);
          } catch (Disconnected | RuntimeException error) {
            if (codeOf(error).equals("unauthenticated") && tokens.hasNext()) {
              continue;
            }
            recordError(url, error);
          } finally {
            connected = false;
            next.end("the worker has left this session");
          }
          break;
        }
        long jittered = ThreadLocalRandom.current().nextLong(delay / 2, delay);
        if (fatalError != null || closed.await(jittered, MILLISECONDS)) {
          return;
        }
      }
      delay = Math.min(delay * 2, MAX_RECONNECT_DELAY_MS);
    }
  }

  @Override
  public JsonObject call(String kind, JsonObject body) throws Disconnected {
    if (session == null) {
      throw new Disconnected("there is no session yet");
    }
    return session.call(kind, body, null);
  }

  @Override
  public CompletableFuture<JsonObject> send(String kind, JsonObject body) {
    return session == null
        ? CompletableFuture.failedFuture(new Disconnected("there is no session yet"))
        : session.send(kind, body);
  }

  @Override
  public JsonObject callWithRetry(String kind, JsonObject body, BooleanSupplier isNeeded)
      throws Disconnected {
    while (isNeeded.getAsBoolean() && !isClosed()) {
      try {
        return call(kind, body);
      } catch (Disconnected | GatewayException error) {
        if (error instanceof GatewayException refused && !refused.is("unavailable")) {
          throw refused;
        }
      }
      Threads.pause(RETRY_DELAY_MS);
    }
    throw new Disconnected("no server took the " + kind);
  }

  @Override
  public Marker marker(Attempt attempt, Run run) {
    return new SqlMarker(attempt, run, this);
  }

  /**
   * The SQL for marks. The first runs can arrive before the reply that has it, so this may wait.
   */
  MarkStatements statements(BooleanSupplier isNeeded) throws Disconnected {
    while (session == null) {
      if (isClosed() || !isNeeded.getAsBoolean()) {
        throw new Disconnected("there is no session yet");
      }
      Threads.pause(REGISTRATION_POLL_MS);
    }
    if (statements == null) {
      throw new IllegalStateException("the server is too old to mark a run in a transaction");
    }
    return statements;
  }

  /** Asks why a mark changed no row. The wait is short, since a transaction holds its locks. */
  JsonObject check(Attempt attempt) throws Disconnected {
    JsonObject body = Json.object("run_id", attempt.runId, "commits", attempt.commits());
    return session.callWithin("check", body, CHECK_TIMEOUT);
  }

  void announceStopping() {
    stopping = true;
    if (session != null) {
      session.send("heartbeat", Json.object("stopping", true));
    }
  }

  void close(boolean deregister) {
    closed.countDown();
    Session last = session;
    try {
      if (last != null && deregister) {
        last.call("bye", Json.object("runs", tracker.runIds()), BYE_TIMEOUT);
      }
    } catch (Disconnected | GatewayException error) {
      // The server deregisters an unresponsive worker by itself.
    }
    if (last != null) {
      last.end("the worker has stopped");
    }
  }

  private boolean isClosed() {
    return closed.getCount() == 0;
  }

  private void register(Session next, URI url) throws Disconnected {
    if (isClosed()) {
      throw new Disconnected("the worker has stopped");
    }
    List<String> listed = tracker.runIds();
    registration.add("runs", Json.tree(listed));
    long sent = System.nanoTime();
    registration.addProperty("clock_ms", NANOSECONDS.toMillis(sent));
    JsonObject reply = next.call("reg", registration, REG_TIMEOUT);
    // Declare recurring tasks only once, or a reconnect would undo what a newer release has
    // declared since.
    registration.remove("recurring");
    JsonObject kept = reply.getAsJsonObject("runs");
    tracker.extend(kept, sent);
    listed.stream().filter(runId -> !kept.has(runId)).forEach(tracker::markLost);
    next.listen();
    lastErrors.clear();
    statements = reply.get("statements") instanceof JsonObject sql ? new MarkStatements(sql) : null;
    session = next;
    lastError = null;
    connected = true;
    Log.LOGGER.log(INFO, "connected to " + url + " as " + Json.string(reply, "worker"));
  }

  private void sendHeartbeats(Session current, Duration interval)
      throws Disconnected, InterruptedException {
    while (!isClosed()) {
      long sent = System.nanoTime();
      JsonObject body = Json.object("runs", tracker.runIds(), "stopping", stopping);
      body.addProperty("clock_ms", NANOSECONDS.toMillis(sent));
      JsonObject reply = current.call("heartbeat", body, interval.multipliedBy(3));
      tracker.extend(reply.getAsJsonObject("runs"), sent);
      current.awaitEnd(sent + interval.toNanos() - System.nanoTime());
    }
    // `close` may still be waiting for the reply to `bye`.
    current.awaitEnd(BYE_TIMEOUT.toNanos());
  }

  private static String codeOf(Exception error) {
    return error instanceof GatewayException refused ? refused.code() : "disconnected";
  }

  private void recordError(URI url, Exception error) {
    String code = codeOf(error);
    if (!isClosed()) {
      lastError = "no session with " + url + ": " + error.getMessage();
    }
    // Log a server that stays down once, not on every retry.
    if (!code.equals(lastErrors.put(url, code)) && !isClosed()) {
      Log.LOGGER.log(WARNING, lastError);
    }
    // A rejected token is fatal only if every server rejects it.
    boolean allRefuse =
        settings.urls().stream().map(lastErrors::get).allMatch("unauthenticated"::equals)
            && !settings.tokens().mayBeChanging();
    if (error instanceof GatewayException refused && (allRefuse || FATAL_CODES.contains(code))) {
      fatalError = refused;
    }
  }
}
