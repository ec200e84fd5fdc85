package bench.peers;

import com.zaxxer.hikari.HikariDataSource;
import javax.sql.DataSource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.jdbc.datasource.init.ResourceDatabasePopulator;

/** The trial's database. */
final class Database {
  static final String URL = System.getenv("BENCH_JDBC_URL");

  private Database() {}

  static DataSource pool(int connections) {
    HikariDataSource pool = new HikariDataSource();
    pool.setJdbcUrl(URL);
    pool.setMaximumPoolSize(connections);
    // Gap locks would make claims and completions wait for each other.
    pool.setTransactionIsolation("TRANSACTION_READ_COMMITTED");
    return pool;
  }

  static void runScript(DataSource pool, String resource) {
    var script = new ResourceDatabasePopulator(new ClassPathResource(resource));
    script.setCommentPrefixes("--", "#");
    script.execute(pool);
  }
}
