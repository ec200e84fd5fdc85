package taskbell;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.SecureRandom;
import java.util.HexFormat;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** A gateway token. It computes HMAC proofs and never exposes its text. */
final class Token {
  private static final int MIN_CHARS = 16;
  private static final String ALGORITHM = "HmacSHA256";
  private static final SecureRandom RANDOM = new SecureRandom();

  private final Mac mac;

  Token(String text) {
    if (text.strip().length() < MIN_CHARS) {
      throw new IllegalArgumentException(
          "the gateway's token must have " + MIN_CHARS + " characters or more");
    }
    try {
      mac = Mac.getInstance(ALGORITHM);
      mac.init(new SecretKeySpec(text.strip().getBytes(UTF_8), ALGORITHM));
    } catch (GeneralSecurityException error) {
      throw new IllegalStateException("this JDK cannot use " + ALGORITHM, error);
    }
  }

  static Token read(Path file) {
    try {
      return new Token(Files.readString(file).replaceFirst("^\uFEFF", ""));
    } catch (IOException error) {
      throw new UncheckedIOException("cannot read the token in " + file, error);
    }
  }

  static String nonce() {
    var bytes = new byte[16];
    RANDOM.nextBytes(bytes);
    return HexFormat.of().formatHex(bytes);
  }

  boolean isSame(Token other) {
    return proof().equals(other.proof());
  }

  synchronized String proof(String... parts) {
    return HexFormat.of().formatHex(mac.doFinal(String.join("\n", parts).getBytes(UTF_8)));
  }
}
