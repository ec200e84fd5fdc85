package taskbell.spring.tests;

import com.zaxxer.hikari.HikariDataSource;
import jakarta.persistence.Entity;
import jakarta.persistence.Id;
import jakarta.persistence.Table;
import java.util.UUID;
import javax.sql.DataSource;
import org.apache.ibatis.annotations.Insert;
import org.apache.ibatis.annotations.Mapper;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.util.function.SingletonSupplier;

/** A fully auto-configured app, with JPA, MyBatis, the actuator and tracing. Tests share it. */
@EnableAutoConfiguration
class Shop {
  private static final SingletonSupplier<ConfigurableApplicationContext> SHARED =
      SingletonSupplier.of(Shop::start);

  @Entity
  @Table(name = "effect")
  static class Effect {
    @Id String id;
    String task;

    Effect() {}

    Effect(String task) {
      id = UUID.randomUUID().toString();
      this.task = task;
    }
  }

  @Mapper
  interface Effects {
    @Insert("INSERT INTO effect VALUES (#{id}, #{task})")
    void insert(String id, String task);
  }

  static ConfigurableApplicationContext app() {
    return SHARED.obtain();
  }

  static <T> T bean(Class<T> type) {
    return app().getBean(type);
  }

  static HikariDataSource pool() {
    return app().getBean("dataSource", HikariDataSource.class);
  }

  @Bean(defaultCandidate = false)
  HikariDataSource otherDataSource() {
    return Apps.pool(Server.get().otherJdbcUrl);
  }

  @Bean(defaultCandidate = false)
  JdbcTransactionManager otherManager(@Qualifier("otherDataSource") DataSource dataSource) {
    return new JdbcTransactionManager(dataSource);
  }

  /** Unlike JPA's manager, it has savepoints. */
  @Bean(defaultCandidate = false)
  JdbcTransactionManager jdbcManager(DataSource dataSource) {
    return new JdbcTransactionManager(dataSource);
  }

  private static ConfigurableApplicationContext start() {
    Server server = Server.get();
    return Apps.builder(
            Shop.class,
            TransactionalHandlerIT.Handlers.class,
            TransactionalHandlerIT.WholeClass.class,
            TransactionalHandlerIT.Aspects.class,
            OwnTransactionIT.Handlers.class,
            StepsIT.Handlers.class,
            PostgresIT.Handlers.class,
            HandlerIT.Handlers.class,
            ObservabilityIT.Handlers.class)
        .properties(server.properties())
        .properties(
            "spring.datasource.url=" + server.jdbcUrl,
            "spring.datasource.driver-class-name=" + Statements.class.getName(),
            "spring.datasource.hikari.maximum-pool-size=4",
            "spring.datasource.hikari.connection-timeout=5000",
            "spring.jackson.property-naming-strategy=SNAKE_CASE",
            "mybatis.executor-type=batch",
            "management.tracing.sampling.probability=1",
            "logging.level.taskbell.spring.tests=debug",
            "report.cron=0 0 3 * * 1-5",
            "report.shards=3")
        .run();
  }
}
