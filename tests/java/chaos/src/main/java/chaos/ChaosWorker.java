package chaos;

import com.zaxxer.hikari.HikariDataSource;
import com.zaxxer.hikari.SQLExceptionOverride;
import java.sql.SQLException;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.jdbc.DataSourceProperties;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.context.annotation.Bean;

/** The fault harness's Java worker. It follows the same scripts as tests/src/chaos/worker.py. */
@SpringBootApplication(proxyBeanMethods = false)
public class ChaosWorker {
  private static final int MYSQL_READ_ONLY = 1290;
  private static final String POSTGRES_READ_ONLY = "25006";

  public static void main(String[] args) {
    SpringApplication.run(ChaosWorker.class, args);
  }

  /** A former primary still serves connections, so the pool must leave it by itself. */
  @Bean
  @ConfigurationProperties("spring.datasource.hikari")
  HikariDataSource dataSource(DataSourceProperties properties) {
    var pool = properties.initializeDataSourceBuilder().type(HikariDataSource.class).build();
    pool.setExceptionOverride(
        new SQLExceptionOverride() {
          @java.lang.Override
          public Override adjudicate(SQLException error) {
            if (error.getErrorCode() == MYSQL_READ_ONLY
                || POSTGRES_READ_ONLY.equals(error.getSQLState())) {
              pool.getHikariPoolMXBean().softEvictConnections();
            }
            return Override.CONTINUE_EVICT;
          }
        });
    return pool;
  }
}
