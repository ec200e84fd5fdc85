package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;

import com.zaxxer.hikari.HikariDataSource;
import java.time.Duration;
import javax.sql.DataSource;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import taskbell.Run;
import taskbell.Tasks;
import taskbell.spring.TaskHandler;

/** Steps on SQLite, where each transaction takes the write lock as it begins. */
class SqliteStepsIT {
  private static final Duration LONG = Duration.ofSeconds(40);

  @EnableTransactionManagement
  static class Small {
    @Bean
    HikariDataSource dataSource() {
      String options = "?busy_timeout=30000&transaction_mode=IMMEDIATE";
      return Apps.pool("jdbc:sqlite:" + Server.get().sqlite + options);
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

  static class Handlers {
    @Autowired JdbcTemplate jdbc;

    @TaskHandler("plain")
    public void plain(Run run) {
      run.stepOnce("once", key -> Apps.write(jdbc, run));
      run.withoutTransaction().step("call", key -> {});
      run.delay("pause", Duration.ofMillis(1));
      run.waitForSignal("answer", String.class, LONG).ifPresent(run::setResult);
      run.step("last", key -> Apps.write(jdbc, run));
    }

    @TaskHandler("transactional")
    @Transactional
    public void transactional(Run run) {
      plain(run);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"plain", "transactional"})
  void stepsAndWaitsDoNotBlockTheServer(String type) throws Exception {
    try (var app = Apps.connected(Small.class, Handlers.class).run("--taskbell.app=small")) {
      JdbcTemplate jdbc = app.getBean(JdbcTemplate.class);
      jdbc.execute("CREATE TABLE IF NOT EXISTS effect (id TEXT, task TEXT)");
      Tasks tasks = app.getBean(Tasks.class);
      tasks.schedule(type, null).id(type).maxAttempts(1).save();
      tasks.signal(type, "answer", "yes");
      assertThat(tasks.waitForResult(type, String.class, LONG)).contains("yes");
      assertThat(jdbc.queryForList("SELECT 1 FROM effect WHERE task = ?", type)).hasSize(2);
      assertThat(jdbc.queryForList("SELECT 1 FROM TaskHistory WHERE outcome = 'lost'")).isEmpty();
    }
  }
}
