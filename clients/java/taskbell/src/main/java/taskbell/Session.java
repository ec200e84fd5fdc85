package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.gson.JsonObject;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.WebSocketHandshakeException;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiConsumer;

/** One session with one server: authenticates both sides and matches replies to requests. */
final class Session implements Transport.Listener {
  private final Transport transport;
  private final BiConsumer<String, JsonObject> onRequest;
  private final Map<String, CompletableFuture<JsonObject>> pending = new HashMap<>();
  private final AtomicLong sent = new AtomicLong();
  private final CountDownLatch ended = new CountDownLatch(1);
  private volatile boolean authenticated;
  private String cause;

  /**
   * Passes the server's requests to {@code onRequest}, from authentication until {@link #end}
   * returns.
   */
  Session(HttpClient http, URI url, BiConsumer<String, JsonObject> onRequest) {
    this.onRequest = onRequest;
    // The lock makes the transport's callbacks wait until the field is assigned.
    synchronized (this) {
      boolean isSocket = url.getScheme().startsWith("ws");
      transport =
          isSocket ? new SocketTransport(http, url, this) : new PollingTransport(http, url, this);
    }
  }

  /** Proves the token, checks the server's proof, and returns the heartbeat interval. */
  Duration authenticate(String app, Token token) throws Disconnected {
    JsonObject hello = call("hello", Json.object(), Transport.CONNECT_TIMEOUT);
    String challenge = Json.string(hello, "challenge");
    String nonce = Token.nonce();
    JsonObject conn = Json.object("app", app, "challenge", challenge, "nonce", nonce);
    conn.addProperty("proof", token.proof("worker", app, challenge, nonce));
    JsonObject reply = call("conn", conn, Transport.CONNECT_TIMEOUT);
    byte[] proof = String.valueOf(Json.string(reply, "proof")).getBytes(UTF_8);
    byte[] expected = token.proof("server", app, challenge, nonce).getBytes(UTF_8);
    if (!MessageDigest.isEqual(expected, proof)) {
      throw new GatewayException(
          "unauthenticated", "the server cannot prove that it has the token");
    }
    authenticated = true;
    transport.authorize(Json.string(reply, "session"));
    if (reply.has("max_batch")) {
      transport.allowBatches(reply.get("max_batch").getAsInt());
    }
    return Duration.ofMillis(reply.get("heartbeat_ms").getAsLong());
  }

  void listen() {
    transport.listen();
  }

  /**
   * Sends a message and returns the body of the {@code ok} reply. The wait ignores interrupts. If
   * {@code timeout} is null, it lasts until the session ends.
   *
   * @throws GatewayException if the reply is an error
   */
  JsonObject call(String kind, JsonObject body, Duration timeout) throws Disconnected {
    return call(kind, body, timeout, true);
  }

  private JsonObject call(String kind, JsonObject body, Duration timeout, boolean endsIfLate)
      throws Disconnected {
    CompletableFuture<JsonObject> reply = send(kind, body);
    try {
      return (timeout == null ? reply : reply.orTimeout(timeout.toNanos(), NANOSECONDS)).join();
    } catch (CompletionException failure) {
      if (failure.getCause() instanceof GatewayException refusal) {
        throw refusal;
      }
      if (failure.getCause() instanceof TimeoutException) {
        String why = "no reply to " + kind + " within " + timeout.toMillis() + " ms";
        if (!endsIfLate) {
          throw new Disconnected(why);
        }
        end(why);
      }
      throw disconnected();
    }
  }

  /** Like {@code call}, but a late reply does not end the session. */
  JsonObject callWithin(String kind, JsonObject body, Duration timeout) throws Disconnected {
    return call(kind, body, timeout, false);
  }

  /** Sends a message. It is encoded outside the lock, so that a large one delays no heartbeat. */
  CompletableFuture<JsonObject> send(String kind, JsonObject body) {
    String id = Long.toString(sent.incrementAndGet());
    JsonObject envelope = Json.object("msg_id", id, "msg_type", kind);
    envelope.add("msg_body", body);
    byte[] message = envelope.toString().getBytes(UTF_8);
    if (message.length > Transport.MAX_MESSAGE_BYTES) {
      return CompletableFuture.failedFuture(
          new GatewayException("too_large", "the " + kind + " is over 1 MiB"));
    }
    synchronized (this) {
      if (cause != null) {
        return CompletableFuture.failedFuture(disconnected());
      }
      var reply = new CompletableFuture<JsonObject>();
      pending.put(id, reply);
      transport.send(message);
      return reply;
    }
  }

  synchronized void end(String why) {
    if (cause == null) {
      cause = why;
      ended.countDown();
      transport.close();
      pending.values().forEach(reply -> reply.completeExceptionally(disconnected()));
      pending.clear();
    }
  }

  void awaitEnd(long nanos) throws InterruptedException {
    ended.await(nanos, NANOSECONDS);
  }

  @Override
  public synchronized void receive(JsonObject message) {
    String kind = Json.string(message, "msg_type");
    JsonObject body = message.get("msg_body") instanceof JsonObject object ? object : Json.object();
    String id = Json.string(message, "reply_to");
    if (kind.equals("error")) {
      var error = new GatewayException(Json.string(body, "code"), Json.string(body, "message"));
      if (error.is("no_session") || !pending.containsKey(id)) {
        end(error.getMessage());
      } else {
        pending.remove(id).completeExceptionally(error);
      }
    } else if (kind.equals("ok")) {
      if (pending.containsKey(id)) {
        pending.remove(id).complete(body);
      }
    } else if (authenticated && cause == null) {
      onRequest.accept(kind, body);
    }
  }

  @Override
  public void onFailure(Throwable failure) {
    Throwable error = failure instanceof CompletionException ? failure.getCause() : failure;
    if (error instanceof WebSocketHandshakeException refusal) {
      end("status " + refusal.getResponse().statusCode() + " in place of a WebSocket");
    } else {
      end(error instanceof Disconnected ? error.getMessage() : error.toString());
    }
  }

  private synchronized Disconnected disconnected() {
    return new Disconnected(cause);
  }
}
