package payments;

import org.springframework.dao.DuplicateKeyException;
import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;
import payments.Callbacks.Callback;

/** The HTTP API. Each change to a payment commits together with its callback. */
@RestController
@RequestMapping("/merchants/{merchant:[a-z0-9]{1,32}}/orders/{order}")
class Payments {
  private final JdbcClient jdbc;
  private final Callbacks callbacks;

  Payments(JdbcClient jdbc, Callbacks callbacks) {
    this.jdbc = jdbc;
    this.callbacks = callbacks;
  }

  @PostMapping("/payment")
  @Transactional
  public void pay(@PathVariable String merchant, @PathVariable long order) {
    try {
      jdbc.sql("INSERT INTO payments VALUES (?, ?, 'paid')").params(merchant, order).update();
    } catch (DuplicateKeyException error) {
      throw new ResponseStatusException(HttpStatus.CONFLICT, "the order has a payment", error);
    }
    callbacks.schedule(new Callback(merchant, order, "paid"));
  }

  @PostMapping("/refund")
  @Transactional
  public void refund(@PathVariable String merchant, @PathVariable long order) {
    String sql =
        "UPDATE payments SET state = 'refunded'"
            + " WHERE merchant = ? AND order_id = ? AND state = 'paid'";
    if (jdbc.sql(sql).params(merchant, order).update() == 0) {
      throw new ResponseStatusException(HttpStatus.CONFLICT, "the order is not paid");
    }
    callbacks.schedule(new Callback(merchant, order, "refunded"));
  }
}
