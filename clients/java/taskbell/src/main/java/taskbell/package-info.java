/**
 * Taskbell for Java. {@link taskbell.Tasks} schedules tasks in your transactions, and a {@link
 * taskbell.Worker} runs their handlers.
 */
package taskbell;
