package bench.peers;

import bench.Orders;
import bench.Samples;
import java.io.IOException;
import javax.sql.DataSource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** What a peer does for each task: it records the start, and closes the order if asked to. */
final class Handler {
  private final Samples samples = new Samples();
  private final boolean closesOrders;
  private final JdbcTemplate jdbc;
  private final TransactionTemplate transactions;

  Handler(boolean closesOrders, DataSource pool) throws IOException {
    this.closesOrders = closesOrders;
    jdbc = new JdbcTemplate(pool);
    transactions = new TransactionTemplate(new DataSourceTransactionManager(pool));
  }

  /** For a peer that completes the task afterwards, in a transaction of its own. */
  void run(Peer.Task task) {
    run(task, () -> {});
  }

  /** Calls {@code complete} in the order's transaction, if there is one. */
  void run(Peer.Task task, Runnable complete) {
    samples.recordStart(task.id(), task.due());
    if (!closesOrders) {
      complete.run();
      return;
    }
    transactions.executeWithoutResult(
        status -> {
          Orders.close(jdbc, task.id());
          complete.run();
        });
  }
}
