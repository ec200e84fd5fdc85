package bench.peers;

import com.github.kagkarlsson.scheduler.Scheduler;
import com.github.kagkarlsson.scheduler.SchedulerClient;
import com.github.kagkarlsson.scheduler.jdbc.JdbcCustomization;
import com.github.kagkarlsson.scheduler.jdbc.MySQL8JdbcCustomization;
import com.github.kagkarlsson.scheduler.task.CompletionHandler;
import com.github.kagkarlsson.scheduler.task.Execution;
import com.github.kagkarlsson.scheduler.task.SchedulableInstance;
import com.github.kagkarlsson.scheduler.task.TaskInstance;
import com.github.kagkarlsson.scheduler.task.helper.Tasks;
import java.time.Duration;
import java.util.List;
import javax.sql.DataSource;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.transaction.support.TransactionTemplate;

/**
 * db-scheduler, which keeps no history.
 *
 * <p>Its usual one-time task is at least once. This custom task is exactly once: it does its work
 * in the completion handler, in the transaction that deletes the task's row if its version is
 * unchanged.
 */
final class DbSchedulerPeer implements Peer {
  private static final String TASK = "order";
  // The dialect for MariaDB refuses lock-and-fetch, but MariaDB 10.6 runs the one for MySQL 8.
  private static final JdbcCustomization DIALECT = new MySQL8JdbcCustomization(true);

  private final DataSource pool;

  DbSchedulerPeer(DataSource pool) {
    // Through the proxy, the scheduler's statements join the thread's transaction.
    this.pool = new TransactionAwareDataSourceProxy(pool);
  }

  @Override
  public void createTables() {
    Database.runScript(pool, "db-scheduler-tables.sql");
  }

  @Override
  public void save(List<Task> tasks) {
    SchedulerClient client =
        SchedulerClient.Builder.create(pool).jdbcCustomization(DIALECT).build();
    new TransactionTemplate(new DataSourceTransactionManager(pool))
        .executeWithoutResult(
            status -> client.scheduleBatch(tasks.stream().map(DbSchedulerPeer::instance)));
  }

  private static SchedulableInstance<?> instance(Task task) {
    return SchedulableInstance.of(new TaskInstance<Void>(TASK, "" + task.id()), task.due());
  }

  @Override
  public void start(Handler handler) {
    CompletionHandler<Void> runAndRemove =
        (completion, operations) -> {
          Execution execution = completion.getExecution();
          long id = Long.parseLong(execution.taskInstance.getId());
          handler.run(new Task(id, execution.executionTime), operations::remove);
        };
    Scheduler.create(pool, Tasks.custom(TASK, Void.class).execute((task, context) -> runAndRemove))
        .jdbcCustomization(DIALECT)
        // A connection for each thread, and two for polling and heartbeats.
        .threads(Main.CONNECTIONS - 2)
        // The limits that its README gives for high throughput.
        .pollUsingLockAndFetch(1.0, 4.0)
        // It sees a due task only when it polls. The default is 10 s.
        .pollingInterval(Duration.ofMillis(10))
        .build()
        .start();
  }
}
