/**
 * Tests code that uses Taskbell, with no server. {@link taskbell.test.InMemoryTasks} records what
 * is scheduled, and {@link taskbell.test.TestRun} runs a handler. A failed assertion throws {@link
 * java.lang.AssertionError}, so any test framework will do.
 */
package taskbell.test;
