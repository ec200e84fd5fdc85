package taskbell;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.spi.ToolProvider;
import org.junit.jupiter.api.Test;

class CompatibilityTest {
  /** The class headers that have changed in a way that breaks no caller, and what they are now. */
  private static final Map<String, String> WIDENED =
      Map.of(
          "public final class taskbell.Run {",
          "public final class taskbell.Run implements taskbell.Steps {",
          "public final class taskbell.GiveUp extends java.lang.RuntimeException {",
          "public class taskbell.GiveUp extends java.lang.RuntimeException {");

  /** The file is the output of {@code javap -public} for that release. */
  @Test
  void keepsEveryPublicSignatureOfTheFirstRelease() throws IOException {
    String[] classes = Files.readString(Path.of("src/test/resources/api-0.1.0.txt")).split("}\\R");
    assertThat(classes).hasSize(11);
    for (String old : classes) {
      String name = old.replaceFirst("(?s).*? (taskbell\\.\\S+).*", "$1");
      var expected = old.lines().map(line -> WIDENED.getOrDefault(line, line)).toList();
      assertThat(describe(name).lines()).as(name).containsAll(expected);
    }
  }

  @Test
  void hasTheVersionOfTheWorkspace() throws IOException {
    assertThat(Path.of("../../../Cargo.toml"))
        .content()
        .contains("\nversion = \"" + Database.RELEASE + "\"");
    assertThat(Files.readString(Path.of("pom.xml")))
        .contains("<version>" + Database.RELEASE + "</version>");
  }

  private static String describe(String className) {
    var text = new StringWriter();
    var out = new PrintWriter(text, true);
    ToolProvider.findFirst("javap")
        .orElseThrow()
        .run(out, out, "-public", "-cp", "target/classes", className);
    return text.toString();
  }
}
