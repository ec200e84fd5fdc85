package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.time.Duration;
import java.time.LocalTime;
import java.time.ZonedDateTime;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TaskOptionsTest {
  @ParameterizedTest
  @ValueSource(
      strings = {
        "{backoff: '1h 30m', timeout: '1.5 Seconds', jitter: '2d, 3h', misfire_after: PT5M}",
        "{backoff: [0s, 15s, '1h 30m'], expires_after: 10m, ordered: false}",
        "{max_attempts: '3', max_rounds: 2147483647, misfire: Skip, failover: 0}",
        "{shards: broadcast, strategy: any, calendar: cn, description: text}",
        "{shards: 4, shard_params: '0=north, 1=south,', disabled_shards: [2], strategy: 'custom:x'}",
        "{until: '2030-01-31', finish_by: '6:00'}",
        "{until: '2030-01-31 18:00:00+08:00', finish_by: 5h}"
      })
  void keepsValidOptionsAsTheyAre(String json) {
    assertThat(check(json)).isEqualTo(JsonParser.parseString(json));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "{retries: null}",
        "{backoff: 5}",
        "{backoff: '1m 1h'}",
        "{backoff: '1.5h 1m'}",
        "{backoff: '-1s'}",
        "{backoff: '1s,'}",
        "{backoff: []}",
        "{backoff: [15s, 5]}",
        "{backoff: [15s, null]}",
        "{backoff: [[15s]]}",
        "{expires_after: 0s}",
        "{ordered: maybe}",
        "{ordered: '1'}",
        "{timeout: 0s}",
        "{max_attempts: 1.5}",
        "{max_rounds: 2147483648}",
        "{failover: maybe}",
        "{strategy: 'custom:'}",
        "{strategy: average, shards: broadcast}",
        "{shard_params: '0=a,,1=b'}",
        "{shard_params: '0=a，1＝b'}",
        "{disabled_shards: [-1]}",
        "{disabled_shards: 1}",
        "{until: '2030-02-30'}",
        "{finish_by: '24:00'}",
        "{calendar: 7}",
        "{after: parent}",
        "{after: ''}",
        "{after: []}"
      })
  void namesTheOptionThatIsWrong(String json) {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> check(json))
        .withMessageContaining(json.substring(1, json.indexOf(':')));
  }

  @Test
  void refusesATaskThatFollowsItself() {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> TaskOptions.check(Map.of("after", "own"), "own", false, false))
        .withMessageContaining("itself");
  }

  @Test
  void refusesAnOrderedTaskWithParents() {
    Map<String, Object> given = Map.of("ordered", true, "after", "parent");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> TaskOptions.check(given, "own", false, true))
        .withMessageContainingAll("ordered", "parents");
  }

  @Test
  void aHandlerAndARecurringTaskTakeALadder() {
    var waits = List.of(Duration.ofSeconds(15), Duration.ofMinutes(1));
    assertThat(new HandlerOptions().backoff(waits).fields)
        .isEqualTo(JsonParser.parseString("{backoff: [15s, 1m]}"));
    assertThat(new Recurring("job", "@daily").option("backoff", waits).toJson(null).get("options"))
        .isEqualTo(JsonParser.parseString("{backoff: [15000ms, 60000ms]}"));
    assertThatIllegalArgumentException()
        .isThrownBy(() -> new HandlerOptions().backoff(List.of()))
        .withMessageContaining("1 to 100");
  }

  @Test
  void writesJavaTimesAsText() {
    Map<String, Object> given =
        Map.of(
            "until", ZonedDateTime.parse("2030-01-31T18:00+08:00[Asia/Shanghai]"),
            "finish_by", LocalTime.of(6, 0),
            "timeout", Duration.ofNanos(1),
            "jitter", " ");
    assertThat(TaskOptions.check(given, "id", true, false))
        .isEqualTo(
            JsonParser.parseString(
                "{until: '2030-01-31T10:00:00Z', finish_by: '06:00', timeout: 1ms}"));
  }

  private static JsonObject check(String json) {
    var options = JsonParser.parseString(json).getAsJsonObject().asMap();
    return TaskOptions.check(new LinkedHashMap<>(options), "id", true, true);
  }
}
