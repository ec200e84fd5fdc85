package scripted;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import taskbell.HandlerOptions;
import taskbell.Recurring;
import taskbell.Run;
import taskbell.Worker;

/** A worker that runs the actions in each task's data, as clients/cases/README.md describes. */
public final class Main {
  private static final Map<String, String> VARIABLES = System.getenv();

  private Main() {}

  public static void main(String[] args) {
    var options = new HandlerOptions().maxAttempts(2).backoff(Duration.ofMillis(10));
    var ladder = List.of(Duration.ofMillis(10), Duration.ofMillis(20));
    var builder =
        Worker.builder()
            .slots(8)
            .shutdownGrace(Duration.ofSeconds(2))
            .handle(VARIABLES.getOrDefault("TEST_TYPE", " Job "), options, Main::job)
            .handle("stepped", options, Main::job)
            .handle("ladder", new HandlerOptions().backoff(ladder), Main::job)
            .beforeRound("stepped", run -> new Actions(run, List.of()).performPart("before"))
            .afterRound(
                "stepped", (run, results) -> new Actions(run, results).performPart("after"));
    if (VARIABLES.containsKey("TEST_CRON")) {
      builder.recurring(
          new Recurring("job", VARIABLES.get("TEST_CRON"))
              .id("nightly")
              .timeZone("Asia/Shanghai")
              .data(Map.of("do", List.of("describe"), "text", "报表 <&> 🔔"))
              .context(Map.of("tenant", "acme"))
              .shards(4)
              .option("shard_params", "0=north,1=south,2=east,3=west")
              .option("misfire_after", Duration.ofMinutes(2)));
    }
    builder.build().run();
  }

  private static void job(Run run) throws Exception {
    new Actions(run, List.of()).performPart("do");
  }
}
