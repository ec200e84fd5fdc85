package taskbell;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.spi.ToolProvider;
import org.junit.jupiter.api.Test;

class CompatibilityTest {
  /** The file is the output of {@code javap -public} for that release. */
  @Test
  void keepsEveryPublicSignatureOfTheFirstRelease() throws IOException {
    String[] classes = Files.readString(Path.of("src/test/resources/api-0.1.0.txt")).split("}\\R");
    assertThat(classes).hasSize(11);
    for (String old : classes) {
      String name = old.replaceFirst("(?s).*? (taskbell\\.\\S+).*", "$1");
      List<String> before = old.lines().toList();
      List<String> now = describe(name).lines().skip(1).toList();
      assertThat(now).as(name).containsAll(before.subList(1, before.size()));
      // A class may gain interfaces and subclasses.
      assertThat(now.get(0).replace("final ", ""))
          .startsWith(before.get(0).replace("final ", "").replace("{", ""));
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
