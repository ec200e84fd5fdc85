package taskbell.spring;

/** Finds the span that a new task continues. */
@FunctionalInterface
interface CurrentTrace {
  /** The current span in W3C's format, or null. */
  String traceparent();
}
