package taskbell;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;

/** Unsent log lines. Past the limit, it drops those in the middle. It is not thread-safe. */
final class Backlog {
  /** The limits count each line with the timestamp that the server adds. */
  private static final int TIMESTAMP_CHARS = 26;

  private static final int MAX_BUFFERED_CHARS = 4 * 1024 * 1024;

  /** Fits in a message of 1 MiB even if JSON escapes every character. */
  private static final int MAX_BATCH_CHARS = 64 * 1024;

  // In order: the lines that are never dropped, the number dropped, and the newest lines.
  private final Deque<String> head = new ArrayDeque<>();
  private long leftOut;
  private final Deque<String> tail = new ArrayDeque<>();

  private int headSize;
  private int size;

  boolean isEmpty() {
    return size == 0;
  }

  void add(String line) {
    tail.add(line);
    size += sizeOf(line);
    while (size > MAX_BUFFERED_CHARS) {
      String oldest = tail.remove();
      if (leftOut == 0 && headSize + sizeOf(oldest) <= MAX_BUFFERED_CHARS / 2) {
        head.add(oldest);
        headSize += sizeOf(oldest);
      } else {
        leftOut++;
        size -= sizeOf(oldest);
      }
    }
  }

  /** Removes the oldest lines, as many as fit in a batch. */
  List<String> take() {
    var lines = new ArrayList<String>();
    int room = MAX_BATCH_CHARS;
    while (!isEmpty()) {
      if (leftOut > 0 && head.isEmpty()) {
        putBack(List.of("… " + leftOut + " lines were left out …"));
        leftOut = 0;
      }
      Deque<String> source = head.isEmpty() ? tail : head;
      int lineSize = sizeOf(source.element());
      if (lineSize > room) {
        break;
      }
      lines.add(source.remove());
      room -= lineSize;
      size -= lineSize;
      if (source == head) {
        headSize -= lineSize;
      }
    }
    return lines;
  }

  void putBack(List<String> lines) {
    for (int index = lines.size() - 1; index >= 0; index--) {
      String line = lines.get(index);
      head.addFirst(line);
      headSize += sizeOf(line);
      size += sizeOf(line);
    }
  }

  private static int sizeOf(String line) {
    return line.length() + TIMESTAMP_CHARS;
  }
}
