package taskbell;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;
import com.google.gson.JsonParser;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.time.Duration;
import java.util.concurrent.ExecutorService;

/** Long polling: one POST for each outgoing message, and one GET that is always open. */
final class PollingTransport implements Transport {
  /** Well over the 20 seconds for which a server keeps a poll open. */
  private static final Duration RESPONSE_TIMEOUT = Duration.ofSeconds(60);

  private final HttpClient http;
  private final URI url;
  private final Listener listener;
  // sendAsync is not used because it completes on the common pool, where a handler's parallel
  // streams could delay a heartbeat's reply.
  private final ExecutorService exchanges = Threads.pool();
  private volatile String sessionKey;

  PollingTransport(HttpClient http, URI url, Listener listener) {
    this.http = http;
    this.url = url;
    this.listener = listener;
  }

  @Override
  public void send(byte[] message) {
    var post = HttpRequest.newBuilder(url).POST(BodyPublishers.ofByteArray(message));
    exchange(post.header("Content-Type", "application/json"), () -> {});
  }

  @Override
  public void authorize(String sessionKey) {
    this.sessionKey = sessionKey;
  }

  @Override
  public void listen() {
    exchange(HttpRequest.newBuilder(url), this::listen);
  }

  @Override
  public synchronized void close() {
    exchanges.shutdownNow();
  }

  private synchronized void exchange(HttpRequest.Builder builder, Runnable next) {
    if (exchanges.isShutdown()) {
      return;
    }
    if (sessionKey != null) {
      builder.header("Authorization", "Bearer " + sessionKey);
    }
    HttpRequest request = builder.timeout(RESPONSE_TIMEOUT).build();
    exchanges.execute(
        () -> {
          try {
            deliver(http.send(request, BodyHandlers.ofString()));
            next.run();
          } catch (Exception error) {
            listener.onFailure(error);
          }
        });
  }

  private void deliver(HttpResponse<String> response) throws Disconnected {
    JsonElement answer;
    try {
      answer = JsonParser.parseString(response.body());
    } catch (JsonParseException error) {
      answer = null;
    }
    if (answer instanceof JsonObject message && message.has("msg_type")) {
      listener.receive(message);
    } else if (answer instanceof JsonArray messages && response.request().method().equals("GET")) {
      messages.forEach(message -> listener.receive(message.getAsJsonObject()));
    } else {
      int status = response.statusCode();
      throw new Disconnected("status " + status + ", with no message from a gateway");
    }
  }
}
