package shop;

import java.time.Duration;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import taskbell.TaskType;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;

/** Places orders, and closes those that are not paid in time. */
@Service
class OrderService {
  @TaskType("order.close")
  record CloseOrder(long order) {}

  private final Orders orders;
  private final Stock stock;
  private final Tasks tasks;
  private final Duration timeToPay;

  OrderService(
      Orders orders, Stock stock, Tasks tasks, @Value("${shop.time-to-pay}") Duration timeToPay) {
    this.orders = orders;
    this.stock = stock;
    this.tasks = tasks;
    this.timeToPay = timeToPay;
  }

  /** The reservation, the order and its timeout commit together. */
  @Transactional
  public Order place(String item, int quantity) {
    stock.reserve(item, quantity);
    long id = orders.add(item, quantity);
    tasks.schedule(new CloseOrder(id)).id("close-" + id).after(timeToPay).save();
    return orders.get(id);
  }

  /** Returns the order, which is paid unless it was closed first. */
  @Transactional
  public Order pay(long id) {
    if (orders.setStateIfUnpaid(id, "paid")) {
      tasks.delete("close-" + id);
    }
    return orders.get(id);
  }

  /** These writes commit together with the run's completion, so they happen exactly once. */
  @TaskHandler
  @Transactional
  public void close(CloseOrder task) {
    if (orders.setStateIfUnpaid(task.order(), "closed")) {
      stock.release(orders.get(task.order()));
    }
  }
}
