package payments;

import java.time.Duration;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.MediaType;
import org.springframework.http.client.SimpleClientHttpRequestFactory;
import org.springframework.stereotype.Service;
import org.springframework.web.client.RestClient;
import taskbell.Run;
import taskbell.TaskType;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;

/** Tells merchants what happened to their orders. */
@Service
class Callbacks {
  @TaskType("callback")
  record Callback(String merchant, long order, String event) {}

  private final Tasks tasks;
  private final String url;
  private final RestClient http;

  Callbacks(
      Tasks tasks,
      @Value("${payments.callback-url}") String url,
      @Value("${payments.callback-timeout}") Duration timeout) {
    this.tasks = tasks;
    this.url = url;
    var requests = new SimpleClientHttpRequestFactory();
    requests.setConnectTimeout(timeout);
    requests.setReadTimeout(timeout);
    http = RestClient.builder().requestFactory(requests).build();
  }

  /** Call it in the transaction that changes the payment, after the change. */
  void schedule(Callback callback) {
    String order = callback.merchant() + "-" + callback.order();
    tasks
        .schedule(callback)
        .id(order + "-" + callback.event())
        .group(callback.merchant())
        .mutex(order)
        .ordered()
        .save();
  }

  /** A callback can arrive twice, so it has a key by which the merchant can ignore a repeat. */
  @TaskHandler(backoff = {"15s", "1m", "5m", "30m", "2h"})
  void deliver(Callback callback, Run run) {
    HttpStatusCode status =
        http.post()
            .uri(url, callback.merchant())
            .header("Idempotency-Key", run.taskId())
            .contentType(MediaType.APPLICATION_JSON)
            .body(callback)
            .exchange((request, response) -> response.getStatusCode());
    if (!status.is2xxSuccessful()) {
      throw new IllegalStateException("the merchant answered " + status);
    }
  }
}
