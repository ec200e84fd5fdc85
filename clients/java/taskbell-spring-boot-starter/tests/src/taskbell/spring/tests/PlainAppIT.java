package taskbell.spring.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import taskbell.spring.plain.PlainApp;

/** An app with only JDBC and Log4j: no web, actuator, Jackson, JPA, Logback or test kit. */
class PlainAppIT {
  private static final Pattern KEPT =
      Pattern.compile(
          "test-classes|taskbell(-spring-boot-starter)?(/target/|-\\d)|/gson/|/HikariCP/"
              + "|/mysql-connector-j/|/slf4j-api/|/log4j-(api|core)/|/commons-logging/"
              + "|/micrometer-(observation|commons)/|/jakarta.annotation-api/|/jspecify/"
              + "|/spring-(core|jcl|beans|context|aop|expression|jdbc|tx)/"
              + "|/spring-boot(-autoconfigure|-jdbc|-sql|-transaction|-persistence)?/");

  @Test
  void worksAndStaysAliveUntilItIsStopped() throws InterruptedException {
    Server server = Server.get();
    var log = Path.of("target", "plain-app.log").toFile();
    Process app = start(log, Server.TOKEN);
    try {
      Server.until(() -> !app.isAlive() || server.effects("plain-first") == 1);
      assertThat(app.isAlive()).as("see %s", log).isTrue();
      assertThat(server.firstAttempt("plain-first").output())
          .contains("INFO PlainApp: due on 2031-01-02");

      server.insert("plain.invoice");
      assertThat(server.firstAttempt("plain.invoice").outcome()).isEqualTo("succeeded");
      app.destroy();
      assertThat(app.waitFor(20, TimeUnit.SECONDS)).isTrue();
    } finally {
      app.destroyForcibly();
    }
  }

  @Test
  void exitsWithAFailureIfItsTokenIsRefused() throws InterruptedException {
    var log = Path.of("target", "refused-app.log").toFile();
    Process app = start(log, "not-the-right-token");
    try {
      Server.until(() -> !app.isAlive());
      assertThat(log).content().contains("No @TaskHandler runs");
      assertThat(app.exitValue()).isOne();
    } finally {
      app.destroyForcibly();
    }
  }

  private static Process start(File log, String token) {
    Server server = Server.get();
    String classPath =
        Stream.of(System.getProperty("java.class.path").split(File.pathSeparator))
            .filter(entry -> KEPT.matcher(entry).find())
            .collect(Collectors.joining(File.pathSeparator));
    String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
    var command = new ArrayList<>(List.of(java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"));
    command.addAll(List.of("-cp", classPath, PlainApp.class.getName()));
    command.add("--spring.datasource.url=" + server.jdbcUrl);
    Stream.of(server.properties())
        .forEach(property -> command.add("--" + property.replace(Server.TOKEN, token)));
    return Server.start(new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log));
  }
}
