package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static taskbell.test.ExpectedTask.task;

import java.time.Duration;
import java.util.List;
import javax.sql.DataSource;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.datasource.embedded.EmbeddedDatabaseBuilder;
import org.springframework.jdbc.datasource.embedded.EmbeddedDatabaseType;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import taskbell.Run;
import taskbell.ShardResult;
import taskbell.Tasks;
import taskbell.spring.AfterRound;
import taskbell.spring.AutoConfigureTaskbellTest;
import taskbell.spring.TaskHandler;
import taskbell.spring.TaskHandlerRunner;
import taskbell.spring.TaskbellWorker;
import taskbell.test.InMemoryTasks;
import taskbell.test.RunReport;
import taskbell.test.ScheduledTask;
import taskbell.test.TestRun;

/** A user's test: on H2, with no server, and with properties that name one but have no token. */
@SpringBootTest(
    classes = {TestKitTest.Database.class, TestKitTest.Orders.class},
    properties = "taskbell.servers=ws://127.0.0.1:1")
@AutoConfigureTaskbellTest
class TestKitTest {
  @Autowired Orders orders;
  @Autowired JdbcTemplate jdbc;
  @Autowired InMemoryTasks tasks;
  @Autowired TaskHandlerRunner handlers;

  record CloseOrder(int order) {}

  @EnableTransactionManagement
  static class Database {
    @Bean
    DataSource dataSource() {
      var h2 = new EmbeddedDatabaseBuilder().setType(EmbeddedDatabaseType.H2).build();
      new JdbcTemplate(h2).execute("CREATE TABLE closed (id INT)");
      return h2;
    }

    @Bean
    JdbcTemplate jdbc(DataSource dataSource) {
      return new JdbcTemplate(dataSource);
    }

    @Bean
    JdbcTransactionManager transactionManager(DataSource dataSource) {
      return new JdbcTransactionManager(dataSource);
    }
  }

  static class Orders {
    @Autowired JdbcTemplate jdbc;
    @Autowired Tasks tasks;

    public void place(int order) {
      tasks.schedule(new CloseOrder(order)).after(Duration.ofMinutes(30)).save();
    }

    @TaskHandler("order.close")
    @Transactional
    public String close(CloseOrder task) {
      jdbc.update("INSERT INTO closed VALUES (?)", task.order());
      return "closed";
    }

    @TaskHandler("order.pay")
    public void pay(Run run) {
      run.stepOnce("pay", key -> jdbc.update("INSERT INTO closed VALUES (4)"));
    }

    @AfterRound("order.close")
    public void count(List<ShardResult> shards, Run run) {
      run.log(shards.size() + " shards");
    }
  }

  @BeforeEach
  void startsWithNoTasks() {
    tasks.assertNothingScheduled();
  }

  @AfterEach
  void leavesATaskBehind() {
    orders.place(0);
  }

  @Test
  void assertsSchedulingAndRunsTheTask() {
    orders.place(1);
    ScheduledTask scheduled =
        tasks.assertScheduled(task(new CloseOrder(1)).after(Duration.ofMinutes(30)));
    RunReport report = handlers.run(scheduled).assertSucceeded();
    assertThat(report.completedInTransaction()).isTrue();
    assertThat(report.result(String.class)).contains("closed");
    assertThat(isClosed(1)).isTrue();
  }

  @Test
  void aRunThatWasTakenBackRollsBack() {
    RunReport report = handlers.run(TestRun.of(new CloseOrder(2)).type("order.close").takenBack());
    assertThat(report.outcome()).isEqualTo("lost");
    assertThat(isClosed(2)).isFalse();
  }

  @Test
  @Transactional
  void aHandlerJoinsTheTestsTransaction() {
    handlers.run(new CloseOrder(3)).assertSucceeded();
    assertThat(isClosed(3)).isTrue();
  }

  @Test
  void runsAnAfterRoundHandler() {
    var run = new TestRun().type("order.close").phase("after").shardSucceeded(0, "closed");
    assertThat(handlers.run(run).assertSucceeded().lines()).containsExactly("1 shards");
  }

  @Test
  void aCallIsNotStartedUntilItsTransactionIs(@Autowired JdbcTransactionManager manager) {
    TestRun run = new TestRun().type("order.pay");
    DataSource working = manager.getDataSource();
    manager.setDataSource(new DriverManagerDataSource("jdbc:none"));
    try {
      assertThat(handlers.run(run).error().orElseThrow()).contains("CannotCreateTransaction");
    } finally {
      manager.setDataSource(working);
    }
    assertThat(handlers.run(run).assertSucceeded().steps()).containsExactly("pay");
    assertThat(isClosed(4)).isTrue();
  }

  @Test
  void startsNoWorker(@Autowired TaskbellWorker worker) {
    assertThat(worker.state()).isEmpty();
  }

  private boolean isClosed(int order) {
    return !jdbc.queryForList("SELECT id FROM closed WHERE id = ?", order).isEmpty();
  }
}
