package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonParser;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.WebSocket;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/** The WebSocket transport. The connection itself identifies the session. */
final class SocketTransport implements Transport, WebSocket.Listener {
  private static final int MAX_INCOMING_CHARS = 16 << 20;

  private final Transport.Listener listener;
  private final StringBuilder incoming = new StringBuilder();
  private final CompletableFuture<WebSocket> opened;

  /** The JDK allows only one pending send, so each send is chained to the previous one. */
  private CompletableFuture<WebSocket> lastSent;

  SocketTransport(HttpClient http, URI url, Transport.Listener listener) {
    this.listener = listener;
    opened = http.newWebSocketBuilder().connectTimeout(CONNECT_TIMEOUT).buildAsync(url, this);
    lastSent = opened;
  }

  @Override
  public synchronized void send(byte[] message) {
    lastSent = lastSent.thenCompose(socket -> socket.sendText(new String(message, UTF_8), true));
    lastSent.exceptionallyAsync(
        error -> {
          listener.onFailure(error);
          return null;
        },
        Threads.POOL);
  }

  @Override
  public void close() {
    opened.thenAcceptAsync(WebSocket::abort, Threads.POOL);
  }

  @Override
  public CompletionStage<?> onText(WebSocket socket, CharSequence part, boolean isLast) {
    if (incoming.append(part).length() > MAX_INCOMING_CHARS) {
      throw new IllegalStateException("a message from the server is over 16 MiB");
    }
    if (isLast) {
      listener.receive(JsonParser.parseString(incoming.toString()).getAsJsonObject());
      incoming.setLength(0);
    }
    socket.request(1);
    return null;
  }

  @Override
  public CompletionStage<?> onClose(WebSocket socket, int status, String reason) {
    listener.onFailure(new Disconnected("the connection was closed with status " + status));
    return null;
  }

  @Override
  public void onError(WebSocket socket, Throwable error) {
    listener.onFailure(error);
  }
}
