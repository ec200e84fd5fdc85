package taskbell.spring.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Callable;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.util.function.SingletonSupplier;

/** A real server on a database of its own, which all tests in the JVM share. */
public final class Server {
  static final String TOKEN = "a-gateway-token-for-tests";

  /** The database is on MySQL, unless the system property {@code engine} says otherwise. */
  static final boolean IS_POSTGRES = "postgres".equals(System.getProperty("engine"));

  private static final SingletonSupplier<Server> SHARED = SingletonSupplier.of(Server::new);

  /** Connections from outside any app, which see only what is committed. */
  final JdbcTemplate jdbc;

  final String jdbcUrl;

  /** A database that has the app's table, but not Taskbell's. */
  final String otherJdbcUrl;

  /** The database of a second app, named {@code small}. */
  final Path sqlite = Path.of("target", "small-" + UUID.randomUUID() + ".db").toAbsolutePath();

  final String url;

  private Server() {
    URI root =
        URI.create(
            variable(IS_POSTGRES ? "TASKBELL_TEST_POSTGRES_URL" : "TASKBELL_TEST_MYSQL_URL"));
    String name = "spring_" + UUID.randomUUID().toString().substring(0, 8);
    JdbcTemplate admin = connect(jdbcUrl(root, IS_POSTGRES ? "postgres" : ""));
    List<String> databases = List.of(name, name + "_other");
    for (String database : databases) {
      admin.execute("CREATE DATABASE " + database);
      connect(jdbcUrl(root, database))
          .execute("CREATE TABLE effect (id VARCHAR(80) PRIMARY KEY, task VARCHAR(80))");
    }
    jdbcUrl = jdbcUrl(root, name);
    otherJdbcUrl = jdbcUrl(root, name + "_other");
    jdbc = connect(jdbcUrl);
    int port = freePort();
    url = "ws://127.0.0.1:" + port;
    Map<String, String> settings =
        Map.of(
            "TASKBELL_LISTEN",
            "127.0.0.1:" + port,
            "TASKBELL_POLL_INTERVAL",
            "100ms",
            "TASKBELL_APPS__SHOP__DATABASE_URL",
            root.resolve("/" + name).toString(),
            "TASKBELL_APPS__SHOP__GATEWAY_TOKEN",
            TOKEN,
            "TASKBELL_APPS__SMALL__DATABASE_URL",
            "sqlite://" + sqlite,
            "TASKBELL_APPS__SMALL__GATEWAY_TOKEN",
            TOKEN);
    output(process(settings, "migrate"));
    Process server =
        start(
            process(settings, "server")
                .redirectOutput(Path.of("target", "server.log").toFile())
                .redirectErrorStream(true));
    Runnable stop =
        () -> {
          server.destroyForcibly().onExit().join();
          String force = IS_POSTGRES ? " WITH (FORCE)" : "";
          databases.forEach(database -> admin.execute("DROP DATABASE " + database + force));
        };
    Runtime.getRuntime().addShutdownHook(new Thread(stop));
    until(() -> accepts(port));
  }

  static Server get() {
    return SHARED.obtain();
  }

  /** Runs {@code taskbell}, and returns what it prints. */
  public static String command(String... arguments) {
    return output(process(Map.of(), arguments));
  }

  static void until(Callable<Boolean> condition) {
    await()
        .pollInterval(Duration.ofMillis(25))
        .atMost(Duration.ofSeconds(Long.getLong("wait.seconds", 60)))
        .until(condition);
  }

  static int freePort() {
    try (var socket = new ServerSocket(0, 0, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  String[] properties() {
    return new String[] {"taskbell.servers=" + url, "taskbell.app=shop", "taskbell.token=" + TOKEN};
  }

  /** An ended attempt. */
  record Attempt(String outcome, String error, String output) {}

  /** Waits until the task has ended this many attempts, and returns them in order. */
  List<Attempt> attempts(String task, int count) {
    until(() -> history(task).size() >= count);
    return history(task);
  }

  Attempt firstAttempt(String task) {
    return attempts(task, 1).get(0);
  }

  int effects(String task) {
    return jdbc.queryForObject("SELECT COUNT(*) FROM effect WHERE task = ?", Integer.class, task);
  }

  boolean hasTask(String id) {
    return !jdbc.queryForList("SELECT id FROM Task WHERE id = ?", id).isEmpty();
  }

  String column(String name, String id) {
    return jdbc.queryForObject("SELECT " + name + " FROM Task WHERE id = ?", String.class, id);
  }

  /** Adds a task whose id is its type. */
  void insert(String type) {
    jdbc.update("INSERT INTO Task (id, type) VALUES (?, ?)", type, type);
  }

  private List<Attempt> history(String task) {
    return jdbc.query(
        "SELECT outcome, error, output FROM TaskHistory WHERE taskId = ?"
            + " ORDER BY startedAt, attempt",
        (row, index) ->
            new Attempt(row.getString(1), row.getString(2), withoutTimes(row.getString(3))),
        task);
  }

  private static String withoutTimes(String output) {
    return output == null ? "" : output.replaceAll("(?m)^\\d{4}-\\S+Z ", "");
  }

  private static JdbcTemplate connect(String jdbcUrl) {
    return new JdbcTemplate(new DriverManagerDataSource(jdbcUrl));
  }

  private static String jdbcUrl(URI root, String database) {
    String[] user = root.getUserInfo().split(":", 2);
    String pattern =
        IS_POSTGRES
            ? "jdbc:postgresql://%s:%d/%s?user=%s&password=%s"
            : "jdbc:mysql://%s:%d/%s?user=%s&password=%s&sslMode=DISABLED&allowPublicKeyRetrieval=true";
    return pattern.formatted(
        root.getHost(), root.getPort(), database, user[0], user.length > 1 ? user[1] : "");
  }

  private static String variable(String name) {
    return Objects.requireNonNull(System.getenv(name), name + " is not set; use scripts/test");
  }

  private static ProcessBuilder process(Map<String, String> settings, String... arguments) {
    var command = new ArrayList<>(List.of(variable("TASKBELL_TEST_SERVER")));
    command.addAll(List.of(arguments));
    var process = new ProcessBuilder(command);
    process.environment().keySet().removeIf(name -> name.startsWith("TASKBELL_"));
    process.environment().putAll(settings);
    return process;
  }

  static Process start(ProcessBuilder process) {
    try {
      return process.start();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static String output(ProcessBuilder command) {
    Process process = start(command.redirectErrorStream(true));
    try {
      String output = new String(process.getInputStream().readAllBytes(), UTF_8);
      assertThat(process.onExit().join().exitValue())
          .as("%s: %s", command.command(), output)
          .isZero();
      return output;
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static boolean accepts(int port) {
    try (var socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
      return socket.isConnected();
    } catch (IOException refused) {
      return false;
    }
  }
}
