package payments;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.test.ExpectedTask.task;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.context.SpringBootTest.WebEnvironment;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.test.context.DynamicPropertyRegistry;
import org.springframework.test.context.DynamicPropertySource;
import payments.Bank.Answer;
import taskbell.spring.AutoConfigureTaskbellTest;
import taskbell.spring.TaskHandlerRunner;
import taskbell.test.InMemoryTasks;
import taskbell.test.RunReport;
import taskbell.test.TestRun;

@SpringBootTest(
    webEnvironment = WebEnvironment.NONE,
    properties = "spring.datasource.url=jdbc:h2:mem:refunds;MODE=MySQL")
@AutoConfigureTaskbellTest
class RefundsTest {
  private static final Answer ACCEPTED = new Answer(true, "B-1");
  private static final List<String> REQUESTS = new CopyOnWriteArrayList<>();
  private static HttpServer bank;
  private static volatile int bankStatus;
  private static volatile String bankBody;

  @Autowired Payments payments;
  @Autowired Refunds refunds;
  @Autowired JdbcClient jdbc;
  @Autowired InMemoryTasks tasks;
  @Autowired TaskHandlerRunner handlers;

  @DynamicPropertySource
  static void startBank(DynamicPropertyRegistry properties) throws IOException {
    bank = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    bank.createContext("/refunds/refund-acme-7", RefundsTest::reply);
    bank.start();
    properties.add("payments.bank-url", () -> "http://127.0.0.1:" + bank.getAddress().getPort());
  }

  @AfterAll
  static void stopBank() {
    bank.stop(0);
  }

  @BeforeEach
  void startRefund() {
    REQUESTS.clear();
    bankReplies(200, "{}");
    jdbc.sql("DELETE FROM payments").update();
    jdbc.sql("DELETE FROM ledger").update();
    payments.pay("acme", 7);
    refunds.start("acme", 7);
  }

  @Test
  void waitsForTheAnswerAndWritesTheLedger() {
    TestRun run = TestRun.of(tasks.assertScheduled(task("refund")));
    RunReport first = handlers.run(run).assertSuspendedAt("answer");
    assertThat(first.waitingFor().orElseThrow().duration()).isEqualTo(Duration.ofDays(1));
    assertThat(ledger()).isEmpty();

    refunds.answer("acme", 7, ACCEPTED);
    refunds.answer("acme", 7, ACCEPTED);
    run.signal(tasks.assertSignalled("refund-acme-7", "answer", ACCEPTED));
    handlers.run(run).assertSucceeded();
    // The worker may die before it reports that, and the handler then runs once more.
    assertThat(handlers.run(run).result(Answer.class)).contains(ACCEPTED);

    assertThat(REQUESTS).containsExactly("POST");
    assertThat(ledger()).containsExactly("B-1");
    tasks.assertScheduled(task("callback").id("acme-7-refunded"));
    assertThatThrownBy(() -> refunds.start("acme", 7)).hasMessageContaining("not paid");
  }

  @Test
  void asksInsteadOfRepeatingARequestWhoseOutcomeIsUnknown() {
    TestRun run = TestRun.of(tasks.assertScheduled(task("refund")));
    bankReplies(504, "{}");
    assertThat(handlers.run(run).outcome()).isEqualTo("failed");
    bankReplies(404, "{}");
    assertThat(handlers.run(run).error().orElseThrow()).contains("404");
    bankReplies(200, "{}");
    handlers.run(run).assertSuspendedAt("answer");
    handlers.run(run.signal("answer", ACCEPTED)).assertSucceeded();

    assertThat(REQUESTS).containsExactly("POST", "GET", "GET");
    assertThat(ledger()).containsExactly("B-1");
  }

  @Test
  void asksForAnAnswerThatHasNotComeInADay() {
    TestRun run = TestRun.of(tasks.assertScheduled(task("refund"))).timeOut("answer");
    assertThat(handlers.run(run).error().orElseThrow()).contains("has not decided");
    bankReplies(200, "{\"answer\": {\"accepted\": false}}");
    handlers.run(run).assertSucceeded();

    assertThat(REQUESTS).containsExactly("POST", "GET", "GET");
    assertThat(ledger()).isEmpty();
    tasks.assertScheduled(task("callback").id("acme-7-rejected"));
  }

  private List<String> ledger() {
    return jdbc.sql("SELECT reference FROM ledger").query(String.class).list();
  }

  private static void bankReplies(int status, String body) {
    bankStatus = status;
    bankBody = body;
  }

  private static void reply(HttpExchange exchange) throws IOException {
    try (exchange) {
      REQUESTS.add(exchange.getRequestMethod());
      exchange.getResponseHeaders().add("Content-Type", "application/json");
      exchange.sendResponseHeaders(bankStatus, 0);
      exchange.getResponseBody().write(bankBody.getBytes(UTF_8));
    }
  }
}
