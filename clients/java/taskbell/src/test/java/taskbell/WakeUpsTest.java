package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;

import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class WakeUpsTest {
  private static final String TOKEN = "0123456789abcdef";

  private final BlockingQueue<String> requests = new LinkedBlockingQueue<>();
  private final CompletableFuture<Void> mayAnswer = new CompletableFuture<>();
  private HttpServer server;

  @BeforeEach
  void start() throws IOException {
    server = HttpServer.create(new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0), 0);
    server.createContext(
        "/",
        exchange -> {
          String path = exchange.getRequestURI().getPath();
          requests.add(path + " " + new String(exchange.getRequestBody().readAllBytes(), UTF_8));
          mayAnswer.join();
          exchange.sendResponseHeaders(path.startsWith("/down") ? 503 : 204, -1);
          exchange.close();
        });
    server.start();
  }

  @AfterEach
  void stop() {
    mayAnswer.complete(null);
    server.stop(0);
  }

  @Test
  void coalescesRequestsWhileAServerIsSlow() throws InterruptedException {
    WakeUps wakeUps = to(url(""));
    wakeUps.request();
    assertThat(requests.poll(30, SECONDS))
        .isEqualTo(
            "/gateway/v1/wake {\"app\":\"shop\",\"proof\":\""
                + "b71af49a7f6fe66f3d4b1685c33c0bb0d09a046e3584fae3fb8fc6c5935e4668\"}");
    for (int commit = 0; commit < 10_000; commit++) {
      wakeUps.request();
    }
    mayAnswer.complete(null);
    Await.until("the sender is idle", () -> !wakeUps.isSending());
    assertThat(requests).hasSize(1);
  }

  @Test
  void movesToTheNextServerAndStaysThere() {
    mayAnswer.complete(null);
    WakeUps wakeUps = to(url("/down") + "," + url("/up"));
    for (int commit = 0; commit < 2; commit++) {
      wakeUps.request();
      Await.until("the sender is idle", () -> !wakeUps.isSending());
    }
    assertThat(requests.stream().map(request -> request.split("/")[1]))
        .containsExactly("down", "up", "up");
  }

  private String url(String prefix) {
    return "ws://127.0.0.1:" + server.getAddress().getPort() + prefix;
  }

  private static WakeUps to(String servers) {
    return new WakeUps(Settings.find(servers, "shop", new Tokens(TOKEN)));
  }
}
