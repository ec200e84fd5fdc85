package payments;

import java.time.Duration;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.http.MediaType;
import org.springframework.http.client.SimpleClientHttpRequestFactory;
import org.springframework.stereotype.Service;
import org.springframework.web.client.RestClient;
import payments.Refunds.Refund;

/** A bank that pays again if it is asked again, and gives its answer later. */
@Service
class Bank {
  record Answer(boolean accepted, String reference) {}

  /** The answer is null until the bank has decided. */
  record Status(Answer answer) {}

  private final RestClient http;

  Bank(
      @Value("${payments.bank-url}") String url,
      @Value("${payments.bank-timeout}") Duration timeout) {
    var requests = new SimpleClientHttpRequestFactory();
    requests.setConnectTimeout(timeout);
    requests.setReadTimeout(timeout);
    http = RestClient.builder().baseUrl(url).requestFactory(requests).build();
  }

  void request(Refund refund) {
    http.post()
        .uri("/refunds/{id}", refund.id())
        .contentType(MediaType.APPLICATION_JSON)
        .body(refund)
        .retrieve()
        .toBodilessEntity();
  }

  /** Throws if the bank has no record of the refund. */
  Status status(Refund refund) {
    return http.get().uri("/refunds/{id}", refund.id()).retrieve().body(Status.class);
  }

  /** Throws if the bank has not decided. */
  Answer answer(Refund refund) {
    Answer answer = status(refund).answer();
    if (answer == null) {
      throw new IllegalStateException("the bank has not decided on " + refund.id());
    }
    return answer;
  }
}
