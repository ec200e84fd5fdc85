package taskbell.spring;

import java.sql.SQLException;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.UnexpectedRollbackException;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import taskbell.GiveUp;
import taskbell.Run;
import taskbell.spi.StepTransaction;

/** Ties one attempt to the transactions that are opened while its handler runs. */
final class AttemptTransactions {
  private final Run run;
  private final AppDatabase database;
  private final Set<ConnectionHolder> joined = ConcurrentHashMap.newKeySet();
  private volatile boolean mustComplete;
  private Throwable lastFailure;

  /** How many savepoints of {@code NESTED} transactions are open. */
  int nested;

  /** The transaction that the handler's proxy has opened, or null. */
  private volatile HandlersTransaction handlersOwn;

  AttemptTransactions(Run run, AppDatabase database) {
    this.run = run;
    this.database = database;
  }

  /**
   * Joins every new transaction, since the handler may mark the run only at its end, and a server
   * must be able to end it before that if this process freezes.
   */
  void begun(TransactionExecution execution) {
    if (AppDatabase.isInWritableTransaction() && !run.control().isCompleted()) {
      try {
        join(execution);
      } catch (SQLException | RuntimeException cannotJoin) {
        // Throwing here would leave the transaction open. A mark joins again, and fails then.
        return;
      }
    }
  }

  /** Runs the handler's method in the transaction that its proxy has opened. */
  Object runInTransaction(MethodInvocation call) throws Throwable {
    var transaction =
        new HandlersTransaction(current("open the transaction in a method that it calls"));
    handlersOwn = transaction;
    mustComplete = true;
    try {
      if (run.control().isCompleted()) {
        throw new IllegalStateException("an earlier transaction has completed the run");
      }
      Object returned = call.proceed();
      HandlerMethod.saveResult(run, returned);
      run.control().requireOutsideStep();
      transaction.part().complete();
      return returned;
    } catch (Throwable error) {
      lastFailure = error;
      transaction.part().fail(error);
      throw error;
    }
  }

  void complete() {
    run.control().requireOutsideStep();
    SpringTransaction transaction =
        AppDatabase.isInWritableTransaction() ? current("complete the run in another") : null;
    if (transaction == null || transaction.isOver()) {
      throw new IllegalStateException("there is no read-write transaction to complete the run in");
    }
    if (handlersOwn != null && !handlersOwn.part().isOver() && transaction != handlersOwn.part()) {
      throw new IllegalStateException(
          "the handler's own transaction completes the run, and could not commit after this one");
    }
    mustComplete = true;
    transaction.complete();
  }

  /** Returns false if there are no uncommitted writes for the checkpoint to wait for. */
  boolean checkpoint(Object value) {
    if (!AppDatabase.isInWritableTransaction()) {
      return false;
    }
    SpringTransaction transaction = current("save the checkpoint after this transaction");
    if (transaction.isOver()) {
      return false;
    }
    run.checkCancelled();
    transaction.checkpoint(value);
    return true;
  }

  /** Where the step of this name is stored. The manager is null if the app has none. */
  StepTransaction step(String name, PlatformTransactionManager manager) {
    String prefix = "step `" + name + "`: ";
    if (!AppDatabase.isInWritableTransaction()) {
      return new NewStepTransaction(
          () -> {
            if (manager == null) {
              throw new GiveUp(
                  prefix
                      + "the app has no transaction manager for Taskbell's DataSource: add one, or"
                      + " use run.withoutTransaction() or run.on(connection)");
            }
            return manager;
          },
          () -> current("add a transaction manager for it"));
    }
    SpringTransaction transaction = joinedAlready();
    if (handlersOwn == null
        || transaction != handlersOwn.part()
        || transaction.isEnding()
        || nested > 0) {
      throw new GiveUp(
          prefix
              + "cannot commit a transaction that the handler has opened: call it outside, and"
              + " write in its work");
    }
    if (transaction.willComplete()) {
      throw new GiveUp(prefix + "this transaction completes the run already");
    }
    return handlersOwn;
  }

  /** A rollback-only transaction ends without an exception, and an aspect may swallow one. */
  void requireCommitted() {
    if (mustComplete && !run.control().isCompleted()) {
      throw new UnexpectedRollbackException(
          "the transaction that was to complete the run did not commit", lastFailure);
    }
  }

  private SpringTransaction current(String remedy) {
    try {
      SpringTransaction transaction = join(null);
      if (transaction == null) {
        throw AppDatabase.otherDatabase(remedy);
      }
      return transaction;
    } catch (SQLException error) {
      throw AppDatabase.translate(error);
    }
  }

  /** Returns null if the current transaction is on another database. */
  private SpringTransaction join(TransactionExecution execution) throws SQLException {
    SpringTransaction known = joinedAlready();
    if (known != null) {
      return known;
    }
    ConnectionHolder holder = database.transaction();
    // A holder that is joined already belongs to an outer transaction.
    if (holder == null || joined.contains(holder)) {
      return null;
    }
    return SpringTransaction.begin(run.control(), holder, execution, joined);
  }

  private static SpringTransaction joinedAlready() {
    for (var synchronization : TransactionSynchronizationManager.getSynchronizations()) {
      if (synchronization instanceof SpringTransaction transaction) {
        return transaction;
      }
    }
    return null;
  }
}
