package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.ZoneOffset;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Runs the cases that the server's own parser is tested with. */
class CronTest {
  @ParameterizedTest
  @ValueSource(strings = {"quartz", "unix", "dst", "never", "typed"})
  void acceptsWhatTheServerReads(String file) throws IOException {
    for (JsonObject line : cases(file)) {
      assertThatCode(() -> Schedule.cron(Json.string(line, "cron"), Json.string(line, "zone")))
          .as(line.toString())
          .doesNotThrowAnyException();
    }
  }

  @Test
  void refusesWhatTheServerRefuses() throws IOException {
    for (JsonObject line : cases("invalid")) {
      assertThatIllegalArgumentException()
          .as(line.toString())
          .isThrownBy(() -> Schedule.cron(Json.string(line, "cron")))
          .withMessageStartingWith("cron: ");
    }
  }

  @Test
  void readsTheSameZonesAsTheServer() throws IOException {
    for (JsonObject line : cases("zones")) {
      var call = assertThatCode(() -> Schedule.cron("@daily", Json.string(line, "zone")));
      if (line.has("invalid")) {
        call.as(line.toString()).hasMessageStartingWith("zone: ");
      } else {
        call.as(line.toString()).doesNotThrowAnyException();
      }
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "",
        "0 0 6 * * 1",
        "0 0 6 * * */2",
        "0 6 ? * MON",
        "0 6 L-3 * MON",
        "0 0 6 L-3,5 * ?",
        "0 6 * * L",
        "0 0 6 1, * ?",
        "0 0 6 * * ? 2040-2030",
        "TZ=UTC 0 6 * * *",
        "@reboot",
        "@every 99ms",
        "@every 5",
        "@delay 1m 1h",
        "@every 4000d"
      })
  void refusesAmbiguousAndIncompleteExpressions(String expression) {
    assertThatIllegalArgumentException().isThrownBy(() -> Schedule.cron(expression));
  }

  @Test
  void writesIntervalsAndOffsetsAsTheServerReadsThem() {
    assertThat(Schedule.every(Duration.ofMinutes(90)).cronString()).contains("@every 90m");
    assertThat(Schedule.fixedDelay(Duration.ofMillis(1500)).cronString()).contains("@delay 1500ms");
    assertThat(Schedule.cron("@daily", ZoneOffset.ofHours(8)).zone()).isEqualTo("+08:00");
  }

  private static List<JsonObject> cases(String name) throws IOException {
    List<String> lines = Files.readAllLines(Path.of("../../../core/cases", name + ".jsonl"));
    assertThat(lines).isNotEmpty();
    return lines.stream().map(line -> JsonParser.parseString(line).getAsJsonObject()).toList();
  }
}
