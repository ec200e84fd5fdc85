package bench;

import org.springframework.jdbc.core.JdbcTemplate;

/** The order timeout's two statements, as in bench/src/orders.rs. */
public final class Orders {
  private Orders() {}

  public static void close(JdbcTemplate jdbc, long order) {
    jdbc.update("UPDATE orders SET state = 'closed' WHERE id = ? AND state = 'unpaid'", order);
    // Unconditional, so that a second commit for the same order shows as a second row.
    jdbc.update("INSERT INTO stock_returns VALUES (?)", order);
  }
}
