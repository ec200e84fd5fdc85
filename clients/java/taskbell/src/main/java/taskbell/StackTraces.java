package taskbell;

import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;

/**
 * Shortens a stack trace for a run's output. The history's {@code output} column has only the last
 * 4,096 characters of the log, so a whole trace would push out the exception's message and the
 * handler's own lines.
 */
final class StackTraces {
  private static final int MAX_MESSAGE_CHARS = 300;
  private static final int MAX_CAUSES = 50;
  private static final int SHOWN_CAUSES = 4;
  private static final int TOP_FRAMES = 3;
  private static final int MAX_FRAMES = 6;
  private static final Pattern LIBRARY =
      Pattern.compile(
          "(java|jakarta|jdk|sun|com\\.(mysql|zaxxer)|io\\.micrometer"
              + "|org\\.(apache|hibernate|mariadb|mybatis|postgresql|springframework|sqlite))\\..*"
              + "|taskbell\\.(spring\\.)?[^.]*|.*\\$\\$SpringCGLIB.*");

  private StackTraces() {}

  /** The exception and its root cause have frames. Causes in between have only their messages. */
  static String shorten(Throwable error) {
    var chain = new ArrayList<Throwable>();
    // The limit also ends a chain that loops.
    for (Throwable next = error;
        next != null && chain.size() < MAX_CAUSES;
        next = next.getCause()) {
      chain.add(next);
    }
    var lines = new ArrayList<String>();
    for (int index = 0; index < chain.size(); index++) {
      boolean hasFrames = index == 0 || index == chain.size() - 1;
      if (hasFrames || index < SHOWN_CAUSES - 1) {
        String message = Json.truncate(chain.get(index).toString(), MAX_MESSAGE_CHARS);
        lines.add(index == 0 ? message : "Caused by: " + message);
      }
      if (hasFrames) {
        addFrames(chain.get(index).getStackTrace(), lines);
      }
    }
    return String.join("\n", lines);
  }

  /** Adds the innermost frames, and then those of the application. */
  private static void addFrames(StackTraceElement[] frames, List<String> lines) {
    int shown = 0;
    boolean isInGap = false;
    for (StackTraceElement frame : frames) {
      if (shown < TOP_FRAMES
          || shown < MAX_FRAMES && !LIBRARY.matcher(frame.getClassName()).matches()) {
        lines.add("\tat " + frame);
        shown++;
        isInGap = false;
      } else if (!isInGap) {
        lines.add("\t...");
        isInGap = true;
      }
    }
  }
}
