package taskbell.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.context.annotation.Import;

/**
 * Lets a Spring Boot test, or a slice of one, use Taskbell with no server. It disables the worker,
 * adds a {@link TaskHandlerRunner}, and replaces the {@link taskbell.Tasks} bean with an {@link
 * taskbell.test.InMemoryTasks}, which is emptied after each test. It needs {@code taskbell-test}.
 */
@Documented
@Inherited
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.TYPE)
@Import(TestKitSelector.class)
@ImportAutoConfiguration(TaskbellAutoConfiguration.class)
public @interface AutoConfigureTaskbellTest {
  /** False keeps the real {@code Tasks}, for a test whose database has Taskbell's tables. */
  boolean inMemoryTasks() default true;
}
