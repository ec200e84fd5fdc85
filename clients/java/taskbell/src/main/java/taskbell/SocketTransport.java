package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.WebSocket;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.LinkedBlockingQueue;

/** The WebSocket transport. The connection itself identifies the session. */
final class SocketTransport implements Transport, WebSocket.Listener {
  private static final int MAX_INCOMING_CHARS = 16 << 20;
  private static final byte[] CLOSE = {};

  private final Transport.Listener listener;
  private final StringBuilder incoming = new StringBuilder();
  private final CompletableFuture<WebSocket> opened;
  private final BlockingQueue<byte[]> outbox = new LinkedBlockingQueue<>();
  private volatile int maxBatch;

  SocketTransport(HttpClient http, URI url, Transport.Listener listener) {
    this.listener = listener;
    opened = http.newWebSocketBuilder().connectTimeout(CONNECT_TIMEOUT).buildAsync(url, this);
    Threads.start("link", this::write);
  }

  @Override
  public void send(byte[] message) {
    outbox.add(message);
  }

  @Override
  public void allowBatches(int maxMessages) {
    maxBatch = maxMessages;
  }

  @Override
  public void close() {
    outbox.add(CLOSE);
    opened.thenAcceptAsync(WebSocket::abort, Threads.POOL);
  }

  @Override
  public CompletionStage<?> onText(WebSocket socket, CharSequence part, boolean isLast) {
    if (incoming.append(part).length() > MAX_INCOMING_CHARS) {
      throw new IllegalStateException("a message from the server is over 16 MiB");
    }
    if (isLast) {
      JsonElement frame = JsonParser.parseString(incoming.toString());
      incoming.setLength(0);
      for (JsonElement message : frame instanceof JsonArray batch ? batch : List.of(frame)) {
        listener.receive(message.getAsJsonObject());
      }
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

  private void write() throws InterruptedException {
    try {
      WebSocket socket = opened.join();
      for (byte[] first = outbox.take(); first != CLOSE; first = outbox.take()) {
        socket.sendText(frameStartingWith(first), true).join();
      }
    } catch (CompletionException error) {
      listener.onFailure(error);
    }
  }

  /** Adds the messages that are waiting, as far as they fit. */
  private String frameStartingWith(byte[] first) {
    int room = MAX_MESSAGE_BYTES - first.length - "[]".length();
    if (maxBatch == 0 || room < 0) {
      return new String(first, UTF_8);
    }
    var batch = new StringJoiner(",", "[", "]").add(new String(first, UTF_8));
    for (int count = 1; count < maxBatch; count++) {
      byte[] next = outbox.peek();
      if (next == null || next == CLOSE || next.length >= room) {
        break;
      }
      room -= next.length + ",".length();
      batch.add(new String(outbox.remove(), UTF_8));
    }
    return batch.toString();
  }
}
