package taskbell.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.TransactionManager;
import org.springframework.transaction.annotation.AnnotationTransactionAttributeSource;
import org.springframework.transaction.interceptor.TransactionInterceptor;
import taskbell.Run;

/**
 * Calls handlers so that their transactions commit exactly once. It adds an innermost advice to the
 * bean's proxy, so Spring still decides on the transaction, and the app's aspects keep their order.
 */
final class JdbcInvoker extends HandlerInvoker implements TaskTransactions {
  /** The worker's call of a handler, on the handler's thread. */
  private static final class Call {
    final HandlerMethod handler;
    final AttemptTransactions transactions;
    boolean isInside;
    boolean wasTransactional;

    Call(HandlerMethod handler, AttemptTransactions transactions) {
      this.handler = handler;
      this.transactions = transactions;
    }

    /** False for calls that the handler or an aspect makes through a proxy. */
    boolean is(MethodInvocation invocation) {
      if (isInside || !handler.beanClass.isInstance(invocation.getThis())) {
        return false;
      }
      Method method = AopUtils.getMostSpecificMethod(invocation.getMethod(), handler.beanClass);
      return method.equals(handler.method);
    }
  }

  private final AppDatabase database;
  private final PlatformTransactionManager stepManager;
  private final ThreadLocal<Call> currentCall = new ThreadLocal<>();
  private final Map<Run, AttemptTransactions> attempts = new ConcurrentHashMap<>();
  private final MethodInterceptor advice = this::advise;

  JdbcInvoker(
      AppDatabase database, TransactionManager primary, Collection<TransactionManager> managers) {
    this.database = database;
    stepManager = TransactionManagers.choose(database, primary, managers);
    var listener =
        new TransactionExecutionListener() {
          @Override
          public void afterBegin(TransactionExecution execution, Throwable failure) {
            Call call = currentCall.get();
            if (call != null && failure == null && execution.isNewTransaction()) {
              call.transactions.begun(execution);
            }
            countNested(execution, failure == null ? 1 : 0);
          }

          @Override
          public void afterCommit(TransactionExecution execution, Throwable failure) {
            countNested(execution, -1);
          }

          @Override
          public void afterRollback(TransactionExecution execution, Throwable failure) {
            countNested(execution, -1);
          }
        };
    for (TransactionManager any : managers) {
      if (any instanceof ConfigurableTransactionManager manager) {
        // Replace the list, since other threads may be reading it.
        var listeners = new ArrayList<>(manager.getTransactionExecutionListeners());
        listeners.add(listener);
        manager.setTransactionExecutionListeners(listeners);
      }
    }
  }

  @Override
  synchronized void prepare(HandlerMethod method, Object bean) {
    super.prepare(method, bean);
    Advised innermost = null;
    boolean opensTransactions = false;
    for (Object at = bean; at instanceof Advised proxy; at = AopProxyUtils.getSingletonTarget(at)) {
      innermost = proxy;
      opensTransactions |=
          Arrays.stream(proxy.getAdvisors())
              .anyMatch(advisor -> advisor.getAdvice() instanceof TransactionInterceptor);
    }
    if (isTransactional(method) && (!opensTransactions || innermost.isFrozen())) {
      throw new IllegalArgumentException(
          "it is @Transactional, but no proxy of Spring's opens its transaction, so it could not"
              + " commit exactly once");
    }
    if (innermost != null && !innermost.isFrozen() && innermost.indexOf(advice) < 0) {
      innermost.addAdvice(advice);
    }
  }

  @Override
  void invoke(HandlerMethod method, Object bean, Run run, Object[] arguments) throws Exception {
    if (AppDatabase.isInTransaction()) {
      // Only a @Transactional test gets here. Its transaction outlasts the run, and never commits.
      super.invoke(method, bean, run, arguments);
      return;
    }
    var transactions = new AttemptTransactions(run, database);
    var call = new Call(method, transactions);
    run.control().onCheckpoint(transactions::checkpoint);
    run.control().onStep(name -> transactions.step(name, stepManager));
    attempts.put(run, transactions);
    currentCall.set(call);
    try {
      Object returned = method.call(bean, arguments);
      transactions.requireCommitted();
      if (!call.wasTransactional) {
        HandlerMethod.saveResult(run, returned);
      }
    } finally {
      currentCall.remove();
      attempts.remove(run);
    }
  }

  @Override
  public void complete(Run run) {
    // A test may call a handler directly, with a run of its own.
    AttemptTransactions known = attempts.get(run);
    (known != null ? known : new AttemptTransactions(run, database)).complete();
  }

  private void countNested(TransactionExecution execution, int change) {
    Call call = execution.isNested() ? currentCall.get() : null;
    if (call != null) {
      call.transactions.nested += change;
    }
  }

  private Object advise(MethodInvocation invocation) throws Throwable {
    Call call = currentCall.get();
    if (call == null || !call.is(invocation)) {
      return invocation.proceed();
    }
    call.isInside = true;
    try {
      call.wasTransactional = AppDatabase.isInWritableTransaction();
      return call.wasTransactional
          ? call.transactions.runInTransaction(invocation)
          : invocation.proceed();
    } finally {
      call.isInside = false;
    }
  }

  private static boolean isTransactional(HandlerMethod handler) {
    var source = new AnnotationTransactionAttributeSource(false);
    return source.getTransactionAttribute(handler.method, handler.beanClass) != null;
  }
}
