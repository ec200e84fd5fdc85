package taskbell;

import static java.lang.System.Logger.Level.WARNING;

import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;

/** The app's token, which may change while the worker runs if it comes from a file. */
final class Tokens {
  /** Null if the token was given as text. */
  private final Path file;

  private Token newest;
  private Token accepted;
  private boolean isReadable = true;

  Tokens(String text) {
    file = null;
    newest = new Token(text);
  }

  Tokens(Path file) {
    this.file = file;
    newest = Token.read(file);
  }

  /** Returns the current token, then the last accepted one, which a server may still use. */
  synchronized List<Token> candidates() {
    if (file != null) {
      try {
        newest = Token.read(file);
        isReadable = true;
      } catch (UncheckedIOException | IllegalArgumentException error) {
        if (isReadable) {
          Log.LOGGER.log(WARNING, "cannot read a token in " + file + "; keeping the last one");
        }
        isReadable = false;
      }
    }
    boolean hasChanged = accepted != null && !accepted.isSame(newest);
    return hasChanged ? List.of(newest, accepted) : List.of(newest);
  }

  synchronized void setAccepted(Token token) {
    accepted = token;
  }

  /** Whether a rejection may only mean that the token file has not been updated yet. */
  synchronized boolean mayBeChanging() {
    return file != null && accepted != null;
  }
}
