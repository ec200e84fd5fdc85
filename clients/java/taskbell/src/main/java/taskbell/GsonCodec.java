package taskbell;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonParseException;
import com.google.gson.TypeAdapter;
import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonWriter;
import java.io.IOException;
import java.lang.reflect.Type;
import java.math.BigInteger;
import java.time.DateTimeException;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.MonthDay;
import java.time.OffsetDateTime;
import java.time.OffsetTime;
import java.time.Period;
import java.time.Year;
import java.time.YearMonth;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.regex.Pattern;

/** The codec for Gson. */
record GsonCodec(Gson gson) implements JsonCodec {
  private static final Pattern LONG_INTEGER = Pattern.compile("-?[0-9]{16,}");
  private static final int DOUBLE_BITS = 53;
  private static final Map<Class<?>, Function<String, Object>> TIME_PARSERS =
      Map.ofEntries(
          Map.entry(Duration.class, Duration::parse),
          Map.entry(Instant.class, Instant::parse),
          Map.entry(LocalDate.class, LocalDate::parse),
          Map.entry(LocalDateTime.class, LocalDateTime::parse),
          Map.entry(LocalTime.class, LocalTime::parse),
          Map.entry(MonthDay.class, MonthDay::parse),
          Map.entry(OffsetDateTime.class, OffsetDateTime::parse),
          Map.entry(OffsetTime.class, OffsetTime::parse),
          Map.entry(Period.class, Period::parse),
          Map.entry(Year.class, text -> Year.of(Integer.parseInt(text))),
          Map.entry(YearMonth.class, YearMonth::parse),
          Map.entry(ZoneOffset.class, ZoneOffset::of),
          Map.entry(ZonedDateTime.class, ZonedDateTime::parse));

  static final JsonCodec STANDARD = new GsonCodec(standardGson());

  GsonCodec {
    Objects.requireNonNull(gson);
  }

  @Override
  public String encode(Object value) {
    String json = gson.toJson(value);
    if (json.equals("null") && value.getClass().isAnonymousClass()) {
      throw new IllegalArgumentException("Gson cannot write an anonymous class");
    }
    return json;
  }

  @Override
  public Object decode(String json, Type type) {
    return gson.fromJson(json, type);
  }

  private static Gson standardGson() {
    var builder = new GsonBuilder().setObjectToNumberStrategy(GsonCodec::readNumber);
    builder.registerTypeHierarchyAdapter(ZoneId.class, new AsText(ZoneId::of).nullSafe());
    TIME_PARSERS.forEach(
        (type, parser) -> builder.registerTypeAdapter(type, new AsText(parser).nullSafe()));
    return builder.create();
  }

  /**
   * An untyped number is a Double, as usual in Gson, unless that would lose an integer's digits.
   */
  private static Number readNumber(JsonReader reader) throws IOException {
    String text = reader.nextString();
    if (LONG_INTEGER.matcher(text).matches()) {
      var integer = new BigInteger(text);
      if (integer.bitLength() >= Long.SIZE) {
        return integer;
      }
      if (integer.bitLength() > DOUBLE_BITS) {
        return integer.longValue();
      }
    }
    return Double.valueOf(text);
  }

  private static final class AsText extends TypeAdapter<Object> {
    private final Function<String, Object> parser;

    AsText(Function<String, Object> parser) {
      this.parser = parser;
    }

    @Override
    public void write(JsonWriter writer, Object value) throws IOException {
      writer.value(value.toString());
    }

    @Override
    public Object read(JsonReader reader) throws IOException {
      try {
        return parser.apply(reader.nextString());
      } catch (DateTimeException error) {
        throw new JsonParseException(error.getMessage() + " at " + reader.getPreviousPath(), error);
      }
    }
  }
}
