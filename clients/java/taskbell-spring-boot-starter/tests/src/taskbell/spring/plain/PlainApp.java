package taskbell.spring.plain;

import java.time.LocalDate;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import taskbell.Run;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;

/** A program for a JVM of its own, whose class path has few libraries. */
@SpringBootApplication
public class PlainApp {
  public record Invoice(LocalDate due) {}

  @Autowired JdbcTemplate jdbc;

  public static void main(String[] arguments) {
    Tasks tasks = SpringApplication.run(PlainApp.class, arguments).getBean(Tasks.class);
    tasks.schedule(new Invoice(LocalDate.of(2031, 1, 2))).id("plain-first").save();
  }

  @TaskHandler("plain.invoice")
  @Transactional
  public void send(Invoice invoice, Run run) {
    jdbc.update("INSERT INTO effect VALUES (?, ?)", run.taskId(), run.taskId());
    LogFactory.getLog(PlainApp.class).info("due on " + invoice.due());
  }
}
