package payments;

import java.time.Duration;
import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;
import payments.Bank.Answer;
import payments.Callbacks.Callback;
import taskbell.Run;
import taskbell.StepUnknown;
import taskbell.Steps;
import taskbell.TaskType;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;

/** Refunds that go through the bank. See docs/guides/refund.md. */
@RestController
@RequestMapping("/merchants/{merchant:[a-z0-9]{1,32}}/orders/{order}")
class Refunds {
  @TaskType("refund")
  record Refund(String merchant, long order) {
    String id() {
      return "refund-" + merchant + "-" + order;
    }
  }

  private final JdbcClient jdbc;
  private final Tasks tasks;
  private final Bank bank;
  private final Callbacks callbacks;

  Refunds(JdbcClient jdbc, Tasks tasks, Bank bank, Callbacks callbacks) {
    this.jdbc = jdbc;
    this.tasks = tasks;
    this.bank = bank;
    this.callbacks = callbacks;
  }

  @PostMapping("/bank-refund")
  @Transactional
  public void start(@PathVariable String merchant, @PathVariable long order) {
    var refund = new Refund(merchant, order);
    if (!changeState(refund, "paid", "pending")) {
      throw new ResponseStatusException(HttpStatus.CONFLICT, "the order is not paid");
    }
    tasks.schedule(refund).id(refund.id()).save();
  }

  @TaskHandler(backoff = {"15s", "1m", "5m", "30m", "2h"})
  Answer refund(Refund refund, Run run) {
    Steps calls = run.withoutTransaction();
    try {
      calls.stepOnce("request", key -> bank.request(refund));
    } catch (StepUnknown unknown) {
      calls.step("confirm", key -> bank.status(refund));
    }
    Answer answer =
        run.waitForSignal("answer", Answer.class, Duration.ofDays(1))
            .orElseGet(() -> calls.step("ask", Answer.class, key -> bank.answer(refund)));
    run.step("ledger", key -> book(refund, answer));
    return answer;
  }

  /** The bank calls this, perhaps more than once. A real service would check its signature. */
  @PostMapping("/bank-answer")
  @Transactional
  public void answer(
      @PathVariable String merchant, @PathVariable long order, @RequestBody Answer answer) {
    var refund = new Refund(merchant, order);
    if (changeState(refund, "pending", "answered")) {
      tasks.signal(refund.id(), "answer", answer);
    }
  }

  private void book(Refund refund, Answer answer) {
    String state = answer.accepted() ? "refunded" : "rejected";
    jdbc.sql("UPDATE payments SET state = ? WHERE merchant = ? AND order_id = ?")
        .params(state, refund.merchant(), refund.order())
        .update();
    if (answer.accepted()) {
      jdbc.sql("INSERT INTO ledger (merchant, order_id, reference) VALUES (?, ?, ?)")
          .params(refund.merchant(), refund.order(), answer.reference())
          .update();
    }
    callbacks.schedule(new Callback(refund.merchant(), refund.order(), state));
  }

  private boolean changeState(Refund refund, String from, String to) {
    String sql = "UPDATE payments SET state = ? WHERE merchant = ? AND order_id = ? AND state = ?";
    return jdbc.sql(sql).params(to, refund.merchant(), refund.order(), from).update() == 1;
  }
}
