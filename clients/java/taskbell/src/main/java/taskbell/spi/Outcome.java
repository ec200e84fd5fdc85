package taskbell.spi;

/**
 * How an attempt ended on this worker.
 *
 * @param name {@code succeeded}, {@code failed}, {@code gave_up}, {@code snoozed}, {@code
 *     suspended}, {@code interrupted} or {@code lost}
 * @param error what the handler threw, or null
 */
public record Outcome(String name, Throwable error) {}
