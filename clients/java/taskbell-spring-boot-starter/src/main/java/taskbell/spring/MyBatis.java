package taskbell.spring;

import java.util.List;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** What a step's savepoint needs of MyBatis, which takes no part in Spring's flushes. */
final class MyBatis {
  private MyBatis() {}

  /** Sends the batched writes of this thread's sessions, and drops the rows that they remember. */
  static void flush() {
    for (Object held : List.copyOf(TransactionSynchronizationManager.getResourceMap().values())) {
      if (held.getClass().getName().equals("org.mybatis.spring.SqlSessionHolder")) {
        Object session = call(held, "getSqlSession");
        call(session, "clearCache");
        call(session, "flushStatements");
      }
    }
  }

  private static Object call(Object target, String method) {
    return ReflectionUtils.invokeMethod(ClassUtils.getMethod(target.getClass(), method), target);
  }
}
