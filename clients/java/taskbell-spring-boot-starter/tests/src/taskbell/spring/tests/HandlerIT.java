package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import java.time.Instant;
import java.time.ZoneId;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import taskbell.Run;
import taskbell.ShardResult;
import taskbell.TaskType;
import taskbell.Tasks;
import taskbell.spring.AfterRound;
import taskbell.spring.BeforeRound;
import taskbell.spring.TaskHandler;

/** Parameters, results, round handlers and crons. */
class HandlerIT {
  private final Server server = Server.get();
  private final Tasks tasks = Shop.bean(Tasks.class);

  @TaskType("Order.Close")
  record CloseOrder(long orderId, Instant placedAt) {}

  abstract static class Generic<T> {
    @TaskHandler("generic")
    public void handle(List<T> items, Run run) {
      run.log(items);
    }
  }

  static class Handlers extends Generic<CloseOrder> {
    @Autowired JdbcTemplate jdbc;

    @TaskHandler
    void close(Run run, CloseOrder order) {
      run.log(order);
    }

    @BeforeRound("sum")
    @Transactional
    void prepare(Run run) {
      Apps.write(jdbc, run);
    }

    @TaskHandler("sum")
    @Transactional
    int inTransaction(Run run) {
      return 10 + run.shard().index();
    }

    @AfterRound("sum")
    @Transactional
    void total(List<ShardResult> shards, Run run) {
      Apps.write(jdbc, run);
      run.log(shards.stream().map(shard -> shard.result(Integer.class).orElseThrow()).toList());
    }

    @TaskHandler("plain")
    CloseOrder withoutTransaction() {
      return new CloseOrder(3, null);
    }

    @AfterRound("plain")
    void show(Run run, List<ShardResult> shards) {
      run.log(shards.get(0).result(CloseOrder.class).orElseThrow());
    }

    @TaskHandler(
        value = "report",
        id = "nightly",
        cron = "${report.cron}",
        zone = "${report.zone:Asia/Shanghai}",
        shardsString = "${report.shards}",
        mutex = "reports",
        group = "finance",
        options = {"misfire=skip", "max_rounds=7", "disabled_shards=[2]", "backoff=[15s, 1m]"})
    void report() {}

    @TaskHandler(
        value = "ladder",
        backoff = {"10ms", "${ladder.rest:20ms, PT0.03S}"})
    void failOnALadder() {
      throw new IllegalStateException("down");
    }

    @TaskHandler(value = "yearly", cron = "@yearly")
    void yearly() {}

    @TaskHandler(value = "off", cron = "${off.cron:-}")
    void off() {}

    @TaskHandler(value = "never", cron = "0 0 0 31 2 *")
    void never() {}
  }

  @Test
  void dataGoesThroughTheAppsMapper() {
    var order = new CloseOrder(7, Instant.parse("2031-01-02T03:04:05Z"));
    String id = tasks.schedule(order).save().id();
    assertThat(server.column("dataMap", id)).contains("\"order_id\"", "2031-01-02T03:04:05Z");
    assertThat(server.firstAttempt(id).output()).contains(order.toString());
  }

  @Test
  void genericDataIsResolvedInTheBeansClass() {
    var orders = List.of(new CloseOrder(8, null));
    String id = tasks.schedule("generic", orders).save().id();
    assertThat(server.firstAttempt(id).output()).contains(orders.toString());
  }

  @Test
  void dataThatDoesNotFitFailsPermanently() {
    String id = tasks.schedule("order.close", List.of(1)).save().id();
    assertThat(server.firstAttempt(id).outcome()).isEqualTo("gave_up");
  }

  @Test
  void aClassThatSeveralHandlersTakeNeedsAType() {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> tasks.schedule("some text"))
        .withMessageContainingAll("own.checkpoint", "own.complete");
  }

  @Test
  void stepsAreTransactionalAndGetTheReturnedValues() {
    String id = tasks.schedule("sum", null).shards(2).save().id();
    assertThat(server.attempts(id, 4).get(3).output()).contains("[10, 11]");
    assertThat(Statements.of(id)).filteredOn("mark"::equals).hasSize(4);
    assertThat(server.effects(id)).isEqualTo(2);
  }

  @Test
  void aHandlerWithoutATransactionHasAResultToo() {
    server.insert("plain");
    assertThat(server.attempts("plain", 2).get(1).output()).contains("orderId=3");
  }

  @Test
  void aLadderHasOneAttemptMoreThanWaits() {
    String id = tasks.schedule("ladder", null).save().id();
    Server.until(() -> server.column("status", id).equals("4"));
    String waits =
        "SELECT TIMESTAMPDIFF(MICROSECOND, endedAt, retryAt) DIV 1000 FROM TaskHistory"
            + " WHERE taskId = ? ORDER BY attempt";
    assertThat(server.jdbc.queryForList(waits, Integer.class, id))
        .containsExactly(10, 20, 30, null);
  }

  @Test
  void aCronDeclaresATask() {
    Server.until(() -> server.hasTask("nightly") && server.hasTask("yearly"));
    assertThat(server.column("cronString", "nightly")).isEqualTo("0 0 3 * * MON-FRI");
    assertThat(server.column("timeZoneId", "nightly")).isEqualTo("Asia/Shanghai");
    assertThat(server.column("mutexId", "nightly")).isEqualTo("reports");
    assertThat(server.column("groupId", "nightly")).isEqualTo("finance");
    assertThat(server.column("options", "nightly").replace(" ", ""))
        .contains("\"shards\":3", "\"misfire\":\"skip\"", "\"max_rounds\":7", "[2]")
        .contains("[\"15s\",\"1m\"]");
    assertThat(server.column("timeZoneId", "yearly"))
        .as("the JVM's zone, which the pom sets")
        .isEqualTo(ZoneId.systemDefault().getId())
        .isNotEqualTo("UTC");
  }

  @Test
  void aDisabledCronRunsOnlyOtherTasksOfItsType() {
    String other = tasks.schedule("off", null).save().id();
    assertThat(server.firstAttempt(other).outcome()).isEqualTo("succeeded");
    assertThat(server.hasTask("off")).isFalse();
    assertThat(server.hasTask("never")).isFalse();

    server.jdbc.update(
        "INSERT INTO Task (id, type, cronString) VALUES ('off', 'off', '* * * * * *')");
    assertThat(server.firstAttempt("off").outcome()).isEqualTo("snoozed");
  }
}
