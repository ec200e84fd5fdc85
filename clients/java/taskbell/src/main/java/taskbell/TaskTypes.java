package taskbell;

import java.util.function.Function;

/** Finds the task type that belongs to a class of data. */
final class TaskTypes {
  private TaskTypes() {}

  static String of(Class<?> data, Function<Class<?>, String> fallback) {
    TaskType annotation = data.getAnnotation(TaskType.class);
    String type = annotation != null ? annotation.value() : fallback.apply(data);
    if (type == null) {
      throw new IllegalArgumentException(
          "type: %s has no @TaskType; add one, or name the type".formatted(data.getName()));
    }
    return type;
  }
}
