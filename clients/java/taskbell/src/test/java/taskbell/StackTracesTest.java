package taskbell;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class StackTracesTest {
  @Test
  void keepsTheMessagesAndTheApplicationsFrame() {
    Throwable error = deep(new IllegalStateException("the root"));
    for (int wrapper = 0; wrapper < 10; wrapper++) {
      error = deep(new RuntimeException("wrapper " + wrapper + "x".repeat(5000), error));
    }
    assertThat(StackTraces.shorten(error))
        .startsWith("java.lang.RuntimeException: wrapper 9")
        .contains(
            "\t...\n\tat shop.Orders.call(", "Caused by: java.lang.IllegalStateException: the root")
        .hasSizeLessThan(2000);
  }

  @Test
  void endsAChainThatLoops() {
    var first = new RuntimeException("first");
    first.initCause(new RuntimeException("second", first));
    assertThat(StackTraces.shorten(first)).contains("first", "second");
  }

  private static Throwable deep(Throwable error) {
    error.setStackTrace(
        IntStream.range(0, 200)
            .mapToObj(depth -> depth == 50 ? "shop.Orders" : "org.springframework.aop.Proxy")
            .map(name -> new StackTraceElement(name, "call", "File.java", 1))
            .toArray(StackTraceElement[]::new));
    return error;
  }
}
