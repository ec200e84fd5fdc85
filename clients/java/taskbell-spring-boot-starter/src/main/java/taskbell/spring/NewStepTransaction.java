package taskbell.spring;

import static org.springframework.transaction.TransactionDefinition.PROPAGATION_REQUIRES_NEW;

import java.util.function.Supplier;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.DefaultTransactionDefinition;
import taskbell.spi.StepTransaction;

/** A transaction of a step's own, for a handler that is not in one that can write. */
record NewStepTransaction(
    Supplier<PlatformTransactionManager> managers, Supplier<SpringTransaction> current)
    implements StepTransaction {
  @Override
  public boolean isOpen() {
    return false;
  }

  @Override
  public void rollBack() {}

  @Override
  public <E extends Exception> void commit(Work<E> work) throws E {
    PlatformTransactionManager manager = managers.get();
    TransactionStatus status =
        manager.getTransaction(new DefaultTransactionDefinition(PROPAGATION_REQUIRES_NEW));
    try {
      SpringTransaction transaction = current.get();
      transaction.step(work.run(), status::isRollbackOnly);
    } catch (Throwable error) {
      try {
        manager.rollback(status);
      } catch (RuntimeException second) {
        error.addSuppressed(second);
      }
      throw error;
    }
    manager.commit(status);
  }
}
