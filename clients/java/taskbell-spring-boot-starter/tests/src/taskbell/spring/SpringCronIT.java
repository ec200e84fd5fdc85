package taskbell.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import com.google.gson.Gson;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.util.List;
import java.util.Objects;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.scheduling.support.CronExpression;
import taskbell.spring.tests.Server;

/** Compares Spring's reading of an expression with the server's reading of its translation. */
class SpringCronIT {
  private static final int EXPRESSIONS = Integer.getInteger("cron.expressions", 120);
  private static final int TIMES = 12;
  private static final List<String> WEEKDAYS =
      List.of("sun", "MON", "TUE", "Wed", "THU", "FRI", "SAT", "SUN");
  private static final List<String> MONTHS =
      List.of(
          "", "JAN", "FEB", "mar", "APR", "MAY", "JUN", "Jul", "AUG", "SEP", "OCT", "NOV", "DEC");

  private final Random random = new Random(Long.getLong("cron.seed", 1));

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          0 0 3 * * MON-FRI    | 0 0 3 * * MON-FRI
          0 0 3 * * 1-5        | 0 0 3 * * MON-FRI
          0 0 6 ? * 1          | 0 0 6 * * MON
          0 0 6 ? * 0,7        | 0 0 6 * * SUN,SUN
          0 0 6 * * */2        | 0 0 6 * * MON,WED,FRI,SUN
          0 0 6 * * sun-tue    | 0 0 6 * * MON,TUE,SUN
          0 0 6 ? * 5L,1#2     | 0 0 6 * * FRIL,MON#2
          */5 */90 9-17 L * ?  | */5 0 9-17 L * *
          0 0 0 L-3 jan/3 *    | 0 0 0 L-3 JAN/3 *
          0 0 0 1W,LW * *      | 0 0 0 1W,LW * *
          @weekly              | 0 0 0 * * SUN
          @Hourly              | 0 0 * * * *
          """)
  void keepsWhatBothReadAlike(String spring, String taskbell) {
    assertThat(SpringCron.expression(spring)).isEqualTo(taskbell);
    compare(spring, "UTC", Instant.parse("2031-01-01T00:00:00Z"));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "0 3 * * *",
        "0 0 3 * * ? 2031",
        "0 0 22-2 * * *",
        "0 0 0 * * L",
        "@every 5s",
        "0 0 0 L-1,L * *",
        "0 0 0 L-31 * *",
        "0 0 0 * * MON#6"
      })
  void refusesWhatEitherCannotRead(String spring) {
    assertThatIllegalArgumentException().isThrownBy(() -> SpringCron.expression(spring));
  }

  @ParameterizedTest
  @CsvSource({"CST,America/Chicago", "GMT+8,+08:00", "Etc/GMT+8,-08:00", "GMT,UTC", "PRC,PRC"})
  void readsZonesAsTheJvmDoes(String spring, String taskbell) {
    assertThat(SpringCron.zone(spring)).isEqualTo(taskbell);
    compare("0 0 12 * * *", spring, Instant.parse("2031-03-05T00:00:00Z"));
  }

  @Test
  void randomExpressionsFireWhenSpringWould() {
    for (int done = 0; done < EXPRESSIONS; done++) {
      String spring =
          String.join(
              " ",
              field(() -> item(0, 59, List.of())),
              field(() -> item(0, 59, List.of())),
              field(() -> item(0, 23, List.of())),
              random.nextBoolean() ? pick("*", "?") : days(),
              random.nextBoolean() ? "*" : field(() -> item(1, 12, MONTHS)),
              random.nextBoolean() ? pick("*", "?") : field(this::weekday));
      Instant after = Instant.ofEpochSecond(1_900_000_000L + random.nextInt(200_000_000));
      compare(spring, pick("UTC", "Asia/Shanghai", "GMT-03:30"), after);
    }
  }

  private static void compare(String spring, String zone, Instant after) {
    var expression = CronExpression.parse(spring);
    ZoneId zoneId = ZoneId.of(zone, ZoneId.SHORT_IDS);
    List<Instant> expected =
        Stream.iterate(expression.next(after.atZone(zoneId)), Objects::nonNull, expression::next)
            .limit(TIMES)
            .map(ZonedDateTime::toInstant)
            .toList();
    if (expected.isEmpty()) {
      return;
    }
    String translated = SpringCron.expression(spring);
    String json =
        Server.command(
            "cron",
            "next",
            translated,
            "--json",
            "--zone=" + SpringCron.zone(zone),
            "--after=" + after,
            "--count=" + expected.size());
    assertThat(Stream.of(new Gson().fromJson(json, String[].class)).map(Instant::parse))
        .as("%s as %s in %s after %s", spring, translated, zone, after)
        .containsExactlyElementsOf(expected);
  }

  private String field(Supplier<String> item) {
    return Stream.generate(item).limit(random.nextInt(3) / 2 + 1).collect(Collectors.joining(","));
  }

  private String item(int min, int max, List<String> names) {
    int first = random.nextInt(min, max + 1);
    String range = value(first, names) + "-" + value(random.nextInt(first, max + 1), names);
    String step = "/" + random.nextInt(1, max + max / 2);
    String one = value(first, names);
    return pick(one, one, one, one, "*", range, range + step, one + step, "*" + step);
  }

  /**
   * Near the end of a short month, Spring's answer for W and L-n depends on when it is asked, so
   * they stay clear of it.
   */
  private String days() {
    return random.nextInt(8) == 0
        ? "L-" + random.nextInt(1, 28)
        : field(() -> pick(item(1, 31, List.of()), "L", "LW", random.nextInt(2, 27) + "W"));
  }

  private String weekday() {
    String day = value(random.nextInt(8), WEEKDAYS);
    String plain = item(0, 7, WEEKDAYS);
    return pick(plain, plain, plain, day + "L", day + "#" + random.nextInt(1, 6));
  }

  private String value(int number, List<String> names) {
    return names.isEmpty() || random.nextBoolean() ? Integer.toString(number) : names.get(number);
  }

  private String pick(String... choices) {
    return choices[random.nextInt(choices.length)];
  }
}
