package chaos;

import java.util.function.Consumer;
import javax.sql.DataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.stereotype.Component;
import org.springframework.transaction.support.DefaultTransactionStatus;

/** Pauses directly around a COMMIT, wherever the starter has made its mark. */
@Component
@SuppressWarnings("serial")
class PausingTransactionManager extends JdbcTransactionManager {
  private static final ThreadLocal<Consumer<String>> PAUSE = new ThreadLocal<>();

  PausingTransactionManager(DataSource dataSource) {
    super(dataSource);
  }

  /** Applies to this thread's open transaction. */
  static void pauseAroundCommit(Consumer<String> pauseAt) {
    PAUSE.set(pauseAt);
  }

  @Override
  protected void doCommit(DefaultTransactionStatus status) {
    Consumer<String> pauseAt = PAUSE.get() == null ? point -> {} : PAUSE.get();
    pauseAt.accept("before_commit");
    super.doCommit(status);
    pauseAt.accept("after_commit");
  }

  @Override
  protected void doCleanupAfterCompletion(Object transaction) {
    PAUSE.remove();
    super.doCleanupAfterCompletion(transaction);
  }
}
