package shop;

import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Repository;
import org.springframework.web.server.ResponseStatusException;

/** The table {@code stock}. */
@Repository
class Stock {
  private final JdbcClient jdbc;

  Stock(JdbcClient jdbc) {
    this.jdbc = jdbc;
  }

  void reserve(String item, int quantity) {
    String sql = "UPDATE stock SET available = available - ? WHERE item = ? AND available >= ?";
    if (jdbc.sql(sql).params(quantity, item, quantity).update() == 0) {
      throw new ResponseStatusException(HttpStatus.CONFLICT, "out of stock");
    }
  }

  void release(Order order) {
    String sql = "UPDATE stock SET available = available + ? WHERE item = ?";
    jdbc.sql(sql).params(order.quantity(), order.item()).update();
  }
}
