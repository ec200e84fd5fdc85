package taskbell;

import com.google.gson.JsonObject;
import java.time.Duration;

/** Carries messages to and from one server. No method blocks on the network. */
interface Transport {
  Duration CONNECT_TIMEOUT = Duration.ofSeconds(5);

  interface Listener {
    void receive(JsonObject message);

    void onFailure(Throwable cause);
  }

  void send(byte[] message);

  default void authorize(String sessionKey) {}

  /** Starts receiving the messages that the server sends unasked, such as runs. */
  default void listen() {}

  void close();
}
