package taskbell;

import java.time.ZoneId;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The zones that a server reads: IANA names in any case, and fixed offsets. */
final class Zones {
  static final String DEFAULT = "GMT";

  private static final int MAX_CHARS = 64;
  private static final int MAX_OFFSET_SECONDS = 18 * 3600;
  private static final Pattern OFFSET =
      Pattern.compile(
          "(?:UTC|UT|GMT)?[+-](?:(\\d\\d?)(?::([0-5]\\d)(?::([0-5]\\d))?)?"
              + "|(\\d\\d)([0-5]\\d)([0-5]\\d)?)");

  /** The JDK leaves out a few of IANA's names, and has some of its own. */
  private static final Set<String> NAMES =
      Stream.concat(
              ZoneId.getAvailableZoneIds().stream().filter(name -> !name.startsWith("SystemV/")),
              Stream.of("Z", "UT", "EST", "HST", "MST", "ROC"))
          .map(name -> name.toUpperCase(Locale.ROOT))
          .collect(Collectors.toUnmodifiableSet());

  private Zones() {}

  /** Returns the text for the column. */
  static String check(String zone) {
    String given = Checks.optionalName("zone", zone, MAX_CHARS);
    if (given == null) {
      return DEFAULT;
    }
    String plain = Text.toPlain(given).toUpperCase(Locale.ROOT);
    if (!NAMES.contains(plain) && !isOffset(plain.replace(" ", ""))) {
      throw Checks.invalid(
          "zone",
          "\"%s\" is not an IANA name such as America/Chicago, or an offset such as +08:00"
              .formatted(given));
    }
    return given;
  }

  private static boolean isOffset(String text) {
    Matcher parts = OFFSET.matcher(text);
    if (!parts.matches()) {
      return false;
    }
    int first = parts.group(1) != null ? 1 : 4;
    int seconds = 0;
    for (int group = first; group < first + 3; group++) {
      seconds =
          seconds * 60 + (parts.group(group) == null ? 0 : Integer.parseInt(parts.group(group)));
    }
    return seconds <= MAX_OFFSET_SECONDS;
  }
}
