package bench.peers;

import bench.Samples;
import java.util.List;
import java.util.ResourceBundle;
import java.util.stream.LongStream;
import javax.sql.DataSource;

/**
 * Runs one command for the peer that the first argument names.
 *
 * <ul>
 *   <li>{@code prepare} creates its tables, and prints the product and its version.
 *   <li>{@code load COUNT FIRST_DUE SPACING} saves tasks. The times are in microseconds.
 *   <li>{@code work no-op} and {@code work order.close} run tasks until the process is killed.
 * </ul>
 */
public final class Main {
  /** Commits that wait together share a write to the disk, so more than 16 still help. */
  static final int CONNECTIONS = 48;

  private static final int TASKS_PER_SAVE = 2000;

  private Main() {}

  private static Peer peer(String name, DataSource pool) {
    return switch (name) {
      case "db-scheduler" -> new DbSchedulerPeer(pool);
      case "jobrunr" -> new JobRunrPeer(pool);
      case "quartz" -> new QuartzPeer(pool);
      default -> throw new IllegalArgumentException("no peer is named " + name);
    };
  }

  private static void load(Peer peer, long count, long firstDue, long spacing) throws Exception {
    for (long first = 0; first < count; first += TASKS_PER_SAVE) {
      List<Peer.Task> tasks =
          LongStream.range(first, Math.min(count, first + TASKS_PER_SAVE))
              .mapToObj(id -> new Peer.Task(id, Samples.instant(firstDue + id * spacing)))
              .toList();
      peer.save(tasks);
    }
  }

  private static void run(String[] words) throws Exception {
    DataSource pool = Database.pool(words[1].equals("work") ? CONNECTIONS : 2);
    Peer peer = peer(words[0], pool);
    switch (words[1]) {
      case "prepare" -> {
        peer.createTables();
        System.out.println(ResourceBundle.getBundle("titles").getString(words[0]));
      }
      case "load" ->
          load(peer, Long.parseLong(words[2]), Long.parseLong(words[3]), Long.parseLong(words[4]));
      case "work" -> {
        peer.start(new Handler(words[2].equals("order.close"), pool));
        System.out.println("peer ready");
        Thread.currentThread().join();
      }
      default -> throw new IllegalArgumentException("no command is named " + words[1]);
    }
  }

  public static void main(String[] arguments) {
    // Without an exit, a peer's threads would keep the process alive.
    try {
      run(arguments);
      System.exit(0);
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }
}
