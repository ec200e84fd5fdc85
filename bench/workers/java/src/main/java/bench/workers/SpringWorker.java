package bench.workers;

import bench.Orders;
import bench.Samples;
import java.io.IOException;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import taskbell.Run;
import taskbell.spring.TaskHandler;

/** The Spring Boot worker, which closes orders exactly once with the starter's default settings. */
@SpringBootApplication
public class SpringWorker {
  @Service
  static class OrderService {
    private final JdbcTemplate jdbc;
    private final Samples samples;

    OrderService(JdbcTemplate jdbc) throws IOException {
      this.jdbc = jdbc;
      this.samples = new Samples();
    }

    @TaskHandler("order.close")
    @Transactional
    public void close(Run run, Order order) {
      samples.recordStart(order.id(), run.scheduledAt());
      Orders.close(jdbc, order.id());
    }
  }

  public static void main(String[] arguments) {
    SpringApplication.run(SpringWorker.class, arguments);
  }
}
