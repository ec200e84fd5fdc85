/**
 * Taskbell for Spring Boot: {@link taskbell.spring.TaskHandler} methods, and a {@link
 * taskbell.Tasks} bean that joins the current transaction.
 */
package taskbell.spring;
