package bench.peers;

import java.time.Instant;
import java.util.List;

/** Another scheduler, set up for the benchmark. */
interface Peer {
  record Task(long id, Instant due) {}

  void createTables() throws Exception;

  /** Saves a batch of tasks. This is not timed. */
  void save(List<Task> tasks) throws Exception;

  /** Starts running tasks in the background. */
  void start(Handler handler) throws Exception;
}
