package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.UUID;
import javax.sql.DataSource;
import org.springframework.boot.Banner;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.test.util.ReflectionTestUtils;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import taskbell.Run;
import taskbell.spring.TaskbellAutoConfiguration;

/** Starts Spring Boot apps, and looks into them. */
final class Apps {
  /** Only Taskbell's auto-configuration, which starts in a fraction of a second. */
  @ImportAutoConfiguration(TaskbellAutoConfiguration.class)
  static class Minimal {}

  /** A pool on the server's database, with JDK proxies for beans that have an interface. */
  @EnableTransactionManagement
  static class Jdbc {
    @Bean
    HikariDataSource dataSource() {
      return pool(Server.get().jdbcUrl);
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

  private Apps() {}

  static SpringApplicationBuilder builder(Class<?>... sources) {
    return new SpringApplicationBuilder(sources)
        .web(WebApplicationType.NONE)
        .bannerMode(Banner.Mode.OFF)
        .logStartupInfo(false);
  }

  static SpringApplicationBuilder minimal(Class<?>... sources) {
    return builder(sources).sources(Minimal.class);
  }

  static SpringApplicationBuilder connected(Class<?>... sources) {
    return minimal(sources).properties(Server.get().properties());
  }

  static HikariDataSource pool(String url) {
    var pool = new HikariDataSource();
    pool.setJdbcUrl(url);
    pool.setMaximumPoolSize(3);
    return pool;
  }

  static void write(JdbcTemplate jdbc, Run run) {
    jdbc.update("INSERT INTO effect VALUES (?, ?)", UUID.randomUUID().toString(), run.taskId());
  }

  /** The status and details. Reflection spans the two packages of Boot's health classes. */
  static String health(ApplicationContext app) {
    Object health =
        ReflectionTestUtils.invokeMethod(app.getBean("taskbellHealthIndicator"), "health");
    return String.valueOf(health);
  }

  private static int countNamedLocks(JdbcTemplate jdbc) {
    String sql =
        Server.IS_POSTGRES
            ? "SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
            : "SELECT RELEASE_ALL_LOCKS()";
    return jdbc.queryForObject(sql, Integer.class);
  }

  static void assertNoNamedLocks(HikariDataSource pool) throws SQLException {
    var all = new ArrayList<Connection>();
    try {
      while (all.size() < pool.getMaximumPoolSize()) {
        Connection connection = pool.getConnection();
        all.add(connection);
        var jdbc = new JdbcTemplate(new SingleConnectionDataSource(connection, true));
        assertThat(countNamedLocks(jdbc)).as("named locks on a pooled connection").isZero();
      }
    } finally {
      for (Connection connection : all) {
        connection.close();
      }
    }
  }
}
