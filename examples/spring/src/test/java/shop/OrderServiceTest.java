package shop;

import static org.assertj.core.api.Assertions.assertThat;
import static taskbell.test.ExpectedTask.task;

import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.context.SpringBootTest.WebEnvironment;
import org.springframework.jdbc.core.simple.JdbcClient;
import shop.OrderService.CloseOrder;
import taskbell.spring.AutoConfigureTaskbellTest;
import taskbell.spring.TaskHandlerRunner;
import taskbell.test.InMemoryTasks;

@SpringBootTest(
    webEnvironment = WebEnvironment.NONE,
    properties = "spring.datasource.url=jdbc:h2:mem:shop;MODE=MySQL")
@AutoConfigureTaskbellTest
class OrderServiceTest {
  @Autowired OrderService service;
  @Autowired Orders orders;
  @Autowired JdbcClient jdbc;
  @Autowired InMemoryTasks tasks;
  @Autowired TaskHandlerRunner handlers;

  @Test
  void closesOnlyAnUnpaidOrder() {
    long paid = service.place("tea", 1).id();
    long unpaid = service.place("tea", 2).id();
    service.pay(paid);

    tasks.assertNotScheduled(task(new CloseOrder(paid)));
    var timeout = tasks.assertScheduled(task(new CloseOrder(unpaid)).after(Duration.ofMinutes(30)));
    assertThat(handlers.run(timeout).assertSucceeded().completedInTransaction()).isTrue();

    assertThat(orders.get(paid).state()).isEqualTo("paid");
    assertThat(orders.get(unpaid).state()).isEqualTo("closed");
    assertThat(jdbc.sql("SELECT available FROM stock").query(int.class).single()).isEqualTo(99);
  }
}
