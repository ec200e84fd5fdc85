package taskbell.test;

/**
 * A signal that the code under test has sent.
 *
 * @param data JSON text, which is the empty object if the signal has no data
 */
public record SentSignal(String taskId, String name, String data) {}
