package taskbell;

import com.google.gson.JsonObject;
import java.time.Duration;

/** Carries messages to and from one server. No method blocks on the network. */
interface Transport {
  Duration CONNECT_TIMEOUT = Duration.ofSeconds(5);
  int MAX_MESSAGE_BYTES = 1 << 20;

  interface Listener {
    void receive(JsonObject message);

    void onFailure(Throwable cause);
  }

  void send(byte[] message);

  /** Lets later messages share a frame, up to this many. */
  default void allowBatches(int maxMessages) {}

  default void authorize(String sessionKey) {}

  /** Starts receiving the messages that the server sends unasked, such as runs. */
  default void listen() {}

  void close();
}
