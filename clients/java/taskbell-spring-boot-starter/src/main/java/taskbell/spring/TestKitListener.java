package taskbell.spring;

import org.springframework.context.ApplicationContext;
import org.springframework.test.context.TestContext;
import org.springframework.test.context.TestExecutionListener;
import taskbell.test.InMemoryTasks;

/** Empties the in-memory tasks after each test, because Spring reuses a context for many. */
final class TestKitListener implements TestExecutionListener {
  @Override
  public void afterTestMethod(TestContext test) {
    if (test.hasApplicationContext()) {
      ApplicationContext context = test.getApplicationContext();
      if (context.containsBean(TestKitSelector.TASKS_BEAN)) {
        context.getBean(TestKitSelector.TASKS_BEAN, InMemoryTasks.class).clear();
      }
    }
  }
}
