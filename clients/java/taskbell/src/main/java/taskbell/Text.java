package taskbell;

/** Reads typed text as the server does. */
final class Text {
  private static final int FULL_WIDTH_SHIFT = '！' - '!';

  private Text() {}

  /** Removes white space and invisible characters, which is more than {@code String.strip} does. */
  static String trim(String text) {
    int start = 0;
    int end = text.length();
    while (start < end && isPadding(text.charAt(start))) {
      start++;
    }
    while (start < end && isPadding(text.charAt(end - 1))) {
      end--;
    }
    return text.substring(start, end);
  }

  /** Trims, drops invisible characters, and turns a CJK keyboard's look-alikes into ASCII. */
  static String toPlain(String text) {
    var plain = new StringBuilder();
    trim(text)
        .codePoints()
        .filter(c -> !isInvisible(c))
        .forEach(c -> plain.appendCodePoint(plain(c)));
    return plain.toString();
  }

  private static int plain(int typed) {
    if (typed >= '！' && typed <= '～') {
      return typed - FULL_WIDTH_SHIFT;
    }
    if (typed >= '‐' && typed <= '—' || typed == '−') {
      return '-';
    }
    if (typed == '、') {
      return ',';
    }
    return isSpace(typed) ? ' ' : typed;
  }

  private static boolean isPadding(int character) {
    return isSpace(character) || isInvisible(character);
  }

  static boolean isSpace(int character) {
    return Character.isSpaceChar(character)
        || character >= '\t' && character <= '\r'
        || character == 0x85;
  }

  private static boolean isInvisible(int character) {
    return character >= 0x200B && character <= 0x200F || character == 0x2060 || character == 0xFEFF;
  }
}
