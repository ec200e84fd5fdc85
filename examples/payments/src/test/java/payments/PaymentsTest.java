package payments;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.test.ExpectedTask.task;

import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.context.SpringBootTest.WebEnvironment;
import taskbell.spring.AutoConfigureTaskbellTest;
import taskbell.test.InMemoryTasks;
import taskbell.test.ScheduledTask;

@SpringBootTest(
    webEnvironment = WebEnvironment.NONE,
    properties = "spring.datasource.url=jdbc:h2:mem:payments;MODE=MySQL")
@AutoConfigureTaskbellTest
class PaymentsTest {
  @Autowired Payments payments;
  @Autowired InMemoryTasks tasks;

  @Test
  void eachChangeSchedulesOneCallbackInOrder() {
    assertThatThrownBy(() -> payments.refund("acme", 7)).hasMessageContaining("not paid");
    payments.pay("acme", 7);
    assertThatThrownBy(() -> payments.pay("acme", 7)).hasMessageContaining("has a payment");
    payments.refund("acme", 7);

    tasks.assertScheduled(2, task("callback").group("acme").orderedIn("acme-7"));
    assertThat(tasks.all())
        .extracting(ScheduledTask::id)
        .containsExactly("acme-7-paid", "acme-7-refunded");
  }
}
