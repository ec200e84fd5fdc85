package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonElement;

/** Checks text as the server does, so that nothing depends on the database's strictness. */
final class Checks {
  private Checks() {}

  static IllegalArgumentException invalid(String name, String cause) {
    return new IllegalArgumentException(name + ": " + cause);
  }

  static <T> T required(String name, T value) {
    if (value == null) {
      throw invalid(name, "is null");
    }
    return value;
  }

  static String text(String name, String text, int maxChars) {
    wellFormed(name, required(name, text));
    if (text.indexOf('\0') >= 0) {
      throw invalid(name, "has a NUL character, which PostgreSQL cannot store");
    }
    int chars = text.codePointCount(0, text.length());
    if (chars > maxChars) {
      throw invalid(name, "has %s characters, and the limit is %s".formatted(chars, maxChars));
    }
    return text;
  }

  /** Trims a name. Returns null if it is null or blank. */
  static String optionalName(String name, String text, int maxChars) {
    String trimmed = text == null ? "" : Text.trim(text);
    if (trimmed.chars().anyMatch(Character::isISOControl)) {
      throw invalid(name, "has a control character");
    }
    return trimmed.isEmpty() ? null : text(name, trimmed, maxChars);
  }

  static String id(String name, String id) {
    if (Text.trim(text(name, id, Limits.ID_CHARS)).isEmpty()) {
      throw invalid(name, "is blank");
    }
    if (id.endsWith(" ")) {
      throw invalid(name, "ends in a space, which MySQL would ignore");
    }
    return id;
  }

  /** Checks the name of a step or a signal, which is compared exactly. */
  static String stepName(String name, String text) {
    if (text(name, text, Limits.STEP_NAME_CHARS).isEmpty()) {
      throw invalid(name, "is empty");
    }
    if (text.chars().anyMatch(Character::isISOControl)) {
      throw invalid(name, "has a control character");
    }
    if (Text.isSpace(text.charAt(0)) || Text.isSpace(text.charAt(text.length() - 1))) {
      throw invalid(name, "starts or ends with white space");
    }
    return text;
  }

  /** Returns the value's text. */
  static String json(String name, JsonElement value, int maxBytes) {
    String text = value.toString();
    wellFormed(name, text);
    int bytes = text.getBytes(UTF_8).length;
    if (bytes > maxBytes) {
      throw invalid(name, "is too large: %s bytes, and the limit is %s".formatted(bytes, maxBytes));
    }
    if (depth(text) > Limits.JSON_DEPTH) {
      throw invalid(name, "nests more than " + Limits.JSON_DEPTH + " deep");
    }
    return text;
  }

  private static int depth(String json) {
    int depth = 0;
    int deepest = 0;
    boolean inString = false;
    boolean isEscaped = false;
    for (char next : json.toCharArray()) {
      if (inString) {
        inString = isEscaped || next != '"';
        isEscaped = !isEscaped && next == '\\';
      } else if (next == '"') {
        inString = true;
      } else if (next == '[' || next == '{') {
        deepest = Math.max(deepest, ++depth);
      } else if (next == ']' || next == '}') {
        depth--;
      }
    }
    return deepest;
  }

  /** A driver would silently write a lone surrogate as a question mark. */
  private static void wellFormed(String name, String text) {
    if (text.codePoints().anyMatch(point -> Character.getType(point) == Character.SURROGATE)) {
      throw invalid(name, "has a lone surrogate, which is not Unicode");
    }
  }
}
