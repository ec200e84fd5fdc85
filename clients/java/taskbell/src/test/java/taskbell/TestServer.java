package taskbell;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A server for all the test databases. It polls so seldom that tests depend on wake-ups. */
final class TestServer {
  private static final String TOKEN = "a token for the tests";

  private final Process process;
  private final Path log;
  private String url;

  TestServer(TestDatabases databases, Path folder) throws IOException {
    log = folder.resolve("server.log");
    ProcessBuilder builder = TestDatabases.taskbell("server").redirectOutput(log.toFile());
    Map<String, String> variables = builder.environment();
    variables.put("TASKBELL_LISTEN", "127.0.0.1:0");
    variables.put("TASKBELL_POLL_INTERVAL", "1m");
    Map.of(
            "MYSQL",
            databases.mysqlUrl(),
            "POSTGRES",
            databases.postgresUrl("jobs"),
            "SQLITE",
            databases.sqliteUrl())
        .forEach(
            (app, database) -> {
              variables.put("TASKBELL_APPS__" + app + "__DATABASE_URL", database);
              variables.put("TASKBELL_APPS__" + app + "__GATEWAY_TOKEN", TOKEN);
            });
    process = builder.start();
    Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
    Await.until("the server listens", this::findUrl);
  }

  Worker.Builder worker(Driver driver) {
    return Worker.builder().servers(url).app(appOf(driver)).token(TOKEN);
  }

  TaskClient client(Driver driver) {
    return TaskClient.builder().servers(url).app(appOf(driver)).token(TOKEN).build();
  }

  void stop() throws InterruptedException {
    process.destroyForcibly().waitFor();
  }

  private static String appOf(Driver driver) {
    if (driver.isPostgres()) {
      return "postgres";
    }
    return driver == Driver.SQLITE ? "sqlite" : "mysql";
  }

  private boolean findUrl() throws IOException {
    String text = Files.readString(log);
    if (!process.isAlive()) {
      throw new IllegalStateException("the server has exited: " + text);
    }
    Matcher address = Pattern.compile("listening on ([\\d.:]+)\\D").matcher(text);
    url = address.find() ? "ws://" + address.group(1) : null;
    return url != null;
  }
}
