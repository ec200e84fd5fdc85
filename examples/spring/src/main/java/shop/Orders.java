package shop;

import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.jdbc.support.GeneratedKeyHolder;
import org.springframework.stereotype.Repository;
import org.springframework.web.server.ResponseStatusException;

/** The table {@code orders}. */
@Repository
class Orders {
  private final JdbcClient jdbc;

  Orders(JdbcClient jdbc) {
    this.jdbc = jdbc;
  }

  long add(String item, int quantity) {
    var id = new GeneratedKeyHolder();
    jdbc.sql("INSERT INTO orders (item, quantity, state) VALUES (?, ?, 'unpaid')")
        .params(item, quantity)
        .update(id, "id");
    return id.getKey().longValue();
  }

  Order get(long id) {
    return jdbc.sql("SELECT id, item, quantity, state FROM orders WHERE id = ?")
        .param(id)
        .query(Order.class)
        .optional()
        .orElseThrow(() -> new ResponseStatusException(HttpStatus.NOT_FOUND, "no such order"));
  }

  /** If a payment races with the timeout, the second waits for the row's lock and gets false. */
  boolean setStateIfUnpaid(long id, String state) {
    String sql = "UPDATE orders SET state = ? WHERE id = ? AND state = 'unpaid'";
    return jdbc.sql(sql).params(state, id).update() == 1;
  }
}
