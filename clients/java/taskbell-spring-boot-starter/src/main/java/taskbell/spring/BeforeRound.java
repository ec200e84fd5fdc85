package taskbell.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Runs a bean's method once in each round of a type, before any shard starts. Its parameters and
 * its transaction are those of a {@link TaskHandler}, which the type must also have.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface BeforeRound {
  /** The task type. It defaults to the {@link taskbell.TaskType} of the data's class. */
  String value() default "";
}
