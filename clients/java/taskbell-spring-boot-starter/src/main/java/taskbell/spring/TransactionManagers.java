package taskbell.spring;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionManager;
import org.springframework.transaction.support.ResourceTransactionManager;

/** Finds the transaction manager in which steps run. */
final class TransactionManagers {
  private TransactionManagers() {}

  /**
   * The one on Taskbell's DataSource, preferring the primary one, which may be null. If no manager
   * names that DataSource, it is the primary one.
   */
  static PlatformTransactionManager choose(
      AppDatabase database, TransactionManager primary, Collection<TransactionManager> all) {
    List<TransactionManager> candidates = new ArrayList<>(all);
    candidates.add(0, primary);
    for (TransactionManager candidate : candidates) {
      if (candidate instanceof ResourceTransactionManager manager
          && database.is(dataSourceOf(manager))) {
        return manager;
      }
    }
    return primary instanceof PlatformTransactionManager manager ? manager : null;
  }

  private static Object dataSourceOf(ResourceTransactionManager manager) {
    Object ofJpa = SpringTransaction.HAS_JPA ? Jpa.dataSourceOf(manager) : null;
    return ofJpa != null ? ofJpa : manager.getResourceFactory();
  }
}
