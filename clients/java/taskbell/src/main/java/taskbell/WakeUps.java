package taskbell;

import static java.lang.System.Logger.Level.DEBUG;
import static java.lang.System.Logger.Level.WARNING;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.sql.Connection;
import java.time.Duration;
import java.time.Instant;
import java.util.Collections;
import java.util.Set;
import java.util.WeakHashMap;

/** Tells a server that a task is due, from a background thread. Requests are coalesced. */
final class WakeUps {
  private static final long MIN_INTERVAL_MS = 20;
  private static final long INTERVAL_AFTER_FAILURE_MS = 1000;
  private static final Duration TIMEOUT = Duration.ofSeconds(2);
  private static final int ACCEPTED = 204;

  /** The connections whose open transactions have made a task due. */
  final Set<Connection> uncommitted =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  /** Null if there is no server to wake. */
  private final Settings settings;

  private boolean isRequested;
  private boolean isSending;
  // Only the sending thread uses these, and there is one at a time.
  private int server;
  private boolean isFailing;

  WakeUps(Settings settings) {
    this.settings = settings;
  }

  /** Whether a poll might find the task late. {@code due} is null if a server must compute it. */
  static boolean isNeeded(Instant due, Instant now) {
    return due == null || !due.isAfter(now.plus(Limits.MAX_POLL));
  }

  synchronized void request() {
    isRequested = true;
    if (settings != null && !isSending) {
      try {
        Threads.POOL.execute(this::sendWhileRequested);
        isSending = true;
      } catch (OutOfMemoryError noThread) {
        // The caller has committed, so it must not see a failure. A poll finds the task.
        isRequested = false;
      }
    }
  }

  synchronized boolean isSending() {
    return isSending;
  }

  private synchronized boolean takeRequest() {
    isSending = isRequested;
    isRequested = false;
    return isSending;
  }

  private void sendWhileRequested() {
    while (takeRequest()) {
      String failure = sendToAnyServer();
      if (failure != null) {
        String text = "could not wake a server, so new tasks wait for its poll: " + failure;
        Log.LOGGER.log(isFailing ? DEBUG : WARNING, text);
      }
      isFailing = failure != null;
      Threads.pause(isFailing ? INTERVAL_AFTER_FAILURE_MS : MIN_INTERVAL_MS);
    }
  }

  /** Starts with the server that last answered. Returns the last failure, or null. */
  private String sendToAnyServer() {
    String failure = null;
    for (int tried = 0; tried < settings.urls().size(); tried++) {
      URI url = wakeUrl(settings.urls().get(server));
      try {
        int status = send(url);
        if (status == ACCEPTED) {
          return null;
        }
        failure = url + " answered with status " + status;
      } catch (IOException | InterruptedException | RuntimeException error) {
        failure = url + ": " + error;
      }
      server = (server + 1) % settings.urls().size();
    }
    return failure;
  }

  private int send(URI url) throws IOException, InterruptedException {
    int status = 0;
    for (Token token : settings.tokens().candidates()) {
      var body = Json.object("app", settings.app(), "proof", token.proof("wake", settings.app()));
      HttpRequest request =
          HttpRequest.newBuilder(url)
              .timeout(TIMEOUT)
              .header("Content-Type", "application/json")
              .POST(BodyPublishers.ofString(body.toString()))
              .build();
      status = Http.CLIENT.send(request, BodyHandlers.discarding()).statusCode();
      if (status == ACCEPTED) {
        settings.tokens().setAccepted(token);
        break;
      }
    }
    return status;
  }

  private static URI wakeUrl(URI endpoint) {
    return URI.create(endpoint.toString().replaceFirst("^ws", "http")).resolve("wake");
  }

  /** Created at the first wake-up, since it starts a thread. */
  private static final class Http {
    static final HttpClient CLIENT =
        HttpClient.newBuilder()
            .version(HttpClient.Version.HTTP_1_1)
            .connectTimeout(TIMEOUT)
            .build();
  }
}
