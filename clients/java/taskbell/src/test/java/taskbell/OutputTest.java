package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class OutputTest {
  private static final int KI = 1024;
  private static final int MI = KI * KI;

  private final List<JsonObject> messages = new ArrayList<>();
  private final Output output = new Output("1", new RecordingLink());
  private Hook onCall = () -> {};

  @Test
  void sendsAtMostOneMessageForQuietRuns() {
    output.flush();
    output.finish();
    assertThat(messages).isEmpty();
    output.write("one\n\ntwo");
    output.write("");
    output.setProgress(1, 2);
    output.finish();
    assertThat(received()).containsExactly("one", "", "two", "");
    assertThat(messages).singleElement().matches(message -> message.has("progress"));
  }

  @Test
  void sendsBurstsWholeAndInOrder() {
    for (int count : List.of(5000, 32 * KI)) {
      messages.clear();
      List<String> lines = write(0, count);
      output.finish();
      assertThat(received()).isEqualTo(lines);
    }
  }

  @Test
  void keepsTheStartAndTheEndOfFloods() {
    List<String> lines = write(0, 32 * KI + 7000);
    output.finish();
    lines.subList(16 * KI, 16 * KI + 7000).clear();
    lines.add(16 * KI, "… 7000 lines were left out …");
    assertThat(received()).isEqualTo(lines);
  }

  @Test
  void accountsForEveryLineOfFloodsBetweenFlushes() {
    for (int start = 0; start < 200_000; start += 40_000) {
      write(start, start + 40_000);
      output.flush();
    }
    output.finish();
    int expected = 0;
    for (String line : received()) {
      if (line.startsWith("…")) {
        expected += Integer.parseInt(line.split(" ")[1]);
      } else {
        assertThat(Integer.parseInt(line)).isEqualTo(expected++);
      }
    }
    assertThat(expected).isEqualTo(200_000);
    assertThat(received()).last().asString().endsWith("199999");
  }

  @Test
  void boundsMessages() {
    for (String line : List.of("", "\0".repeat(16_384), "🔔".repeat(8192))) {
      messages.clear();
      List<String> lines = Collections.nCopies(MI / (line.length() + 26), line);
      lines.forEach(output::write);
      output.finish();
      assertThat(received()).isEqualTo(lines);
      for (JsonObject message : messages) {
        assertThat(linesOf(message).size() * (line.length() + 26)).isLessThanOrEqualTo(64 * KI);
        assertThat(message.toString().getBytes(UTF_8).length).isLessThan(MI);
      }
    }
  }

  @Test
  void boundsEachFlush() {
    List<String> lines = write(0, 20_000);
    output.flush();
    assertThat(received()).isEqualTo(lines.subList(0, 8 * KI));
  }

  @Test
  void flushDoesNotChaseSteadyWriters() {
    onCall = () -> output.write("next");
    output.write("first");
    output.flush();
    assertThat(received()).containsExactly("first");
  }

  @Test
  void flushDoesNotWaitForFinish() {
    onCall = () -> CompletableFuture.runAsync(output::flush).orTimeout(5, SECONDS).join();
    output.write("last");
    output.finish();
    assertThat(received()).containsExactly("last");
  }

  @Test
  void finishEndsAlthoughLinesKeepComing() {
    List<String> lines = write(0, 5000);
    onCall = () -> write(0, messages.size() < 100 ? 1000 : 0);
    output.finish();
    assertThat(received()).isEqualTo(lines);
  }

  @Test
  void losesAndRepeatsNothingWhenDisconnected() {
    List<String> lines = write(0, 5000);
    onCall =
        () -> {
          if (messages.size() == 1) {
            output.setProgress(1, 2);
          } else if (messages.size() == 2) {
            lines.addAll(write(lines.size(), lines.size() + 10));
            throw new Disconnected("the session ended");
          }
        };
    output.flush();
    output.flush();
    onCall = () -> {};
    output.finish();
    assertThat(received()).isEqualTo(lines);
    assertThat(messages.get(2).get("progress")).isEqualTo(Json.object("done", 1, "total", 2));
  }

  @Test
  void splitsLongLinesBetweenCodePoints() {
    String line = "x" + "🔔".repeat(50_000);
    output.write(line);
    output.finish();
    assertThat(String.join("", received())).isEqualTo(line);
    assertThat(received()).allMatch(piece -> piece.length() <= 16_384 && piece.endsWith("🔔"));
  }

  /** Each line counts as 128 characters, so 32 Ki of them fill the buffer. */
  private List<String> write(int start, int end) {
    List<String> lines = IntStream.range(start, end).mapToObj("%0102d"::formatted).toList();
    lines.forEach(output::write);
    return new ArrayList<>(lines);
  }

  private List<String> received() {
    return messages.stream().flatMap(message -> linesOf(message).stream()).toList();
  }

  private static List<String> linesOf(JsonObject message) {
    return message.getAsJsonArray("lines").asList().stream().map(JsonElement::getAsString).toList();
  }

  private interface Hook {
    void run() throws Disconnected;
  }

  private final class RecordingLink implements Link {
    @Override
    public JsonObject call(String kind, JsonObject body) throws Disconnected {
      onCall.run();
      messages.add(body);
      return new JsonObject();
    }

    @Override
    public JsonObject callWithRetry(String kind, JsonObject body, BooleanSupplier isNeeded)
        throws Disconnected {
      return call(kind, body);
    }

    @Override
    public CompletableFuture<JsonObject> send(String kind, JsonObject body) {
      throw new UnsupportedOperationException();
    }

    @Override
    public Marker marker(Attempt attempt, Run run) {
      throw new UnsupportedOperationException();
    }
  }
}
