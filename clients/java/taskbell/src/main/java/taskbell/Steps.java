package taskbell;

import java.lang.reflect.Type;

/**
 * Durable steps. A handler starts again from the top in each attempt, and a step that an earlier
 * attempt has stored returns its value without doing the work.
 *
 * <p>A name has 1 to 128 characters, and is used once in an attempt. A value is up to 64 KiB of
 * JSON. A call that breaks these rules, or is made in another step's work, throws {@link GiveUp}.
 *
 * <p>With the Spring Boot starter, and in {@link Run#on}, the work's writes to the app's database
 * commit together with the value. Otherwise a server stores the value after the work.
 */
public interface Steps {
  /** A step's work. The key is for idempotency: it is the same in every attempt and rerun. */
  @FunctionalInterface
  interface Work<T, E extends Exception> {
    T run(String key) throws E;
  }

  /** The work of a step that has no value. */
  @FunctionalInterface
  interface Action<E extends Exception> {
    void run(String key) throws E;
  }

  /**
   * Returns the stored value, or does the work and stores its value. The first attempt also gets
   * the value as decoded from its JSON. If the work throws, nothing is stored.
   *
   * @throws Cancelled if the handler must stop
   */
  default <T, E extends Exception> T step(String name, Class<T> type, Work<T, E> work) throws E {
    return step(name, (Type) type, work);
  }

  /** A step whose value has a generic type, such as {@code List<Order>}. */
  <T, E extends Exception> T step(String name, Type type, Work<T, E> work) throws E;

  /** A step with no value. */
  default <E extends Exception> void step(String name, Action<E> action) throws E {
    step(name, Void.class, withoutValue(action));
  }

  /**
   * A step for a call that must never be repeated. Its start is stored before the work.
   *
   * @throws StepUnknown if an earlier attempt started the work and stored no value, because the
   *     work threw or its worker died
   */
  default <T, E extends Exception> T stepOnce(String name, Class<T> type, Work<T, E> work)
      throws E {
    return stepOnce(name, (Type) type, work);
  }

  /** {@code stepOnce} for a value of a generic type. */
  <T, E extends Exception> T stepOnce(String name, Type type, Work<T, E> work) throws E;

  /** {@code stepOnce} with no value. */
  default <E extends Exception> void stepOnce(String name, Action<E> action) throws E {
    stepOnce(name, Void.class, withoutValue(action));
  }

  private static <E extends Exception> Work<Void, E> withoutValue(Action<E> action) {
    return key -> {
      action.run(key);
      return null;
    };
  }
}
