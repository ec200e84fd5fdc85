package shop;

import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

/** The HTTP API. */
@RestController
class OrderController {
  record NewOrder(String item, int quantity) {}

  private final OrderService service;
  private final Orders orders;

  OrderController(OrderService service, Orders orders) {
    this.service = service;
    this.orders = orders;
  }

  @PostMapping("/orders")
  @ResponseStatus(HttpStatus.CREATED)
  Order place(@RequestBody NewOrder order) {
    if (order.item() == null || order.quantity() < 1) {
      throw new ResponseStatusException(
          HttpStatus.BAD_REQUEST, "an order needs an item and a positive quantity");
    }
    return service.place(order.item(), order.quantity());
  }

  @PostMapping("/orders/{id}/payment")
  Order pay(@PathVariable long id) {
    Order order = service.pay(id);
    if (!order.state().equals("paid")) {
      throw new ResponseStatusException(HttpStatus.CONFLICT, "the order is closed");
    }
    return order;
  }

  @GetMapping("/orders/{id}")
  Order get(@PathVariable long id) {
    return orders.get(id);
  }
}
