package taskbell.spring;

import taskbell.Run;

/** Calls handlers. This one is for apps without a database; {@link JdbcInvoker} is for the rest. */
class HandlerInvoker {
  /** Checks at start-up that the method can be called on this bean, and prepares the bean. */
  void prepare(HandlerMethod method, Object bean) {
    method.on(bean);
  }

  void invoke(HandlerMethod method, Object bean, Run run, Object[] arguments) throws Exception {
    HandlerMethod.saveResult(run, method.call(bean, arguments));
  }
}
