package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import com.google.gson.JsonPrimitive;
import com.google.gson.reflect.TypeToken;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class ValuesTest {
  record Invoice(long id, BigDecimal sum, Instant at, LocalDate day, Duration term, ZoneId zone) {}

  record Positive(int count) {
    Positive {
      if (count < 1) {
        throw new IllegalArgumentException("the count must be positive");
      }
    }
  }

  private final Values values = new Values(JsonCodec.standard());

  @Test
  void keepsTimesAndDigits() {
    var invoice =
        new Invoice(
            9007199254740993L,
            new BigDecimal("0.10000000000000000000001"),
            Instant.parse("2030-01-31T10:00:00.123456Z"),
            LocalDate.of(2030, 1, 31),
            Duration.ofMinutes(90),
            ZoneId.of("Asia/Shanghai"));
    JsonElement json = values.encode("data", invoice);
    assertThat(json.toString())
        .isEqualTo(
            """
            {"id":9007199254740993,"sum":0.10000000000000000000001,\
            "at":"2030-01-31T10:00:00.123456Z","day":"2030-01-31","term":"PT1H30M",\
            "zone":"Asia/Shanghai"}""");
    assertThat(values.<Invoice>decode("data", json, Invoice.class)).isEqualTo(invoice);
    assertThat(values.<ZoneOffset>decode("data", new JsonPrimitive("+08:00"), ZoneOffset.class))
        .isEqualTo(ZoneOffset.ofHours(8));
  }

  @Test
  void readsAnUntypedNumberAsADoubleUnlessThatLosesDigits() {
    JsonElement json = JsonParser.parseString("[7, 1.5, 9007199254740993, 18446744073709551617]");
    assertThat(values.<List<Object>>decode("data", json, List.class))
        .containsExactly(7.0, 1.5, 9007199254740993L, new BigInteger("18446744073709551617"));
  }

  @Test
  void readsGenericTypes() {
    var type = new TypeToken<List<Positive>>() {}.getType();
    assertThat(values.<List<Positive>>decode("data", JsonParser.parseString("[{count: 2}]"), type))
        .containsExactly(new Positive(2));
  }

  @Test
  void givesUpOnDataThatDoesNotFit() {
    assertThatThrownBy(() -> values.decode("data", JsonParser.parseString("{}"), Positive.class))
        .isInstanceOf(GiveUp.class)
        .hasMessageContainingAll("the data does not fit Positive", "must be positive");
    assertThatThrownBy(
            () -> values.decode("data", JsonParser.parseString("{day: soon}"), Invoice.class))
        .isInstanceOf(GiveUp.class)
        .hasMessageContaining("$.day");
  }

  @Test
  void refusesWhatJsonCannotHold() {
    var loop = new ArrayList<>();
    loop.add(loop);
    var lenient =
        new Values(JsonCodec.of(new GsonBuilder().serializeSpecialFloatingPointValues().create()));
    for (Object value :
        List.of(loop, List.of(Double.NaN), new JsonPrimitive(Double.NaN), new Object() {})) {
      assertThatIllegalArgumentException().isThrownBy(() -> values.encode("data", value));
      assertThatIllegalArgumentException().isThrownBy(() -> lenient.encode("data", value));
    }
  }
}
