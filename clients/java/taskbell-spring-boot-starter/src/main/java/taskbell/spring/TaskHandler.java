package taskbell.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a bean's method the handler of a task type.
 *
 * <p>The method may take the task's data, a {@link taskbell.Run}, both or neither. What it returns
 * is the run's result. It is called through the bean's proxy, and if that opens a transaction, the
 * transaction commits exactly once.
 *
 * <p>Every text attribute may contain {@code ${…}} placeholders. An empty text, or 0, selects the
 * default.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface TaskHandler {
  /** The task type. It defaults to the {@link taskbell.TaskType} of the data's class. */
  String value() default "";

  /** How many failed attempts end a run. */
  int maxAttempts() default 0;

  /** {@link #maxAttempts} as text, for a placeholder. */
  String maxAttemptsString() default "";

  /**
   * One wait, such as {@code 5s} or {@code PT5S}, comes before the first retry and then doubles.
   * Several are a retry ladder, as in {@link taskbell.Draft#backoff(java.util.List)}. They may also
   * be in one text with commas, as a property has them.
   */
  String[] backoff() default {};

  /** How long an attempt may take, such as {@code 10m} or {@code PT10M}. */
  String timeout() default "";

  /** The maximum number of runs of this type that this process executes at once. */
  int concurrency() default 0;

  /** {@link #concurrency} as text, for a placeholder. */
  String concurrencyString() default "";

  /**
   * Declares a recurring task, with an expression as for {@code @Scheduled}. With {@code "-"}, this
   * process neither declares the task nor runs its scheduled rounds.
   */
  String cron() default "";

  /** The cron's time zone. It defaults to the JVM's. */
  String zone() default "";

  /** The recurring task's id. It defaults to the type. */
  String id() default "";

  /** How many shards each round of the recurring task has. */
  int shards() default 0;

  /** {@link #shards} as text, for a placeholder. */
  String shardsString() default "";

  /** The recurring task's mutex. */
  String mutex() default "";

  /** The recurring task's group. */
  String group() default "";

  /** More of the recurring task's options, each as {@code key=value}, such as {@code jitter=1m}. */
  String[] options() default {};
}
