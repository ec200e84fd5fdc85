import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import taskbell.Cancelled;
import taskbell.GiveUp;
import taskbell.HandlerOptions;
import taskbell.Recurring;
import taskbell.Run;
import taskbell.Snooze;
import taskbell.Worker;

/** A worker that does what each task's data says. scripted.py is its twin. */
public final class Scripted {
  record Details(String text, int size) {}

  record Place(int after) {}

  private static final Map<String, String> VARIABLES = System.getenv();

  public static void main(String[] args) {
    var options = new HandlerOptions().maxAttempts(2).backoff(Duration.ofMillis(10));
    var builder = Worker.builder().shutdownGrace(Duration.ofSeconds(2));
    builder.handle(VARIABLES.getOrDefault("TEST_TYPE", " Job "), options, Scripted::job);
    if (VARIABLES.containsKey("TEST_CRON")) {
      builder.recurring(
          new Recurring("job", VARIABLES.get("TEST_CRON"))
              .id("nightly")
              .timeZone("Asia/Shanghai")
              .data(Map.of("do", "describe", "text", "\u62a5\u8868 <&> \ud83d\udd14"))
              .context(Map.of("tenant", "acme"))
              .shards(4)
              .option("shard_params", "0=north,1=south,2=east,3=west")
              .option("misfire_after", Duration.ofMinutes(2)));
    }
    builder.build().run();
  }

  private static void say(String event, Run run) {
    System.out.println(
        event + " " + run.taskId() + "/" + run.shard().index() + " attempt " + run.attempt());
  }

  private static void job(Run run) {
    say("started", run);
    Details details = run.data(Details.class);
    switch (run.data().getAsJsonObject().get("do").getAsString()) {
      case "describe" -> {
        String shard = run.shard().index() + "/" + run.shard().count();
        shard += "=" + run.shard().parameter();
        run.log(run.type() + " round " + run.round() + " shard " + shard + " by " + run.origin());
        run.log("at " + run.scheduledAt().toEpochMilli() + " token " + run.fencingToken());
        String tenant = run.context().getAsJsonObject().get("tenant").getAsString();
        run.log(details.text() + " for " + tenant);
      }
      case "parents" -> {
        for (Run.Parent parent : run.parents()) {
          Object round = parent.round() == null ? "-" : parent.round();
          Object second = parent.scheduledAt() == null ? "-" : parent.scheduledAt().getEpochSecond();
          run.log("after " + parent.id() + " " + round + " " + second);
        }
      }
      case "fail" -> throw new IllegalStateException("the bank is closed");
      case "crash" -> throw new AssertionError(3);
      case "give_up" -> throw new GiveUp("no such account");
      case "resume" -> {
        if (run.lastCheckpoint(Place.class).isEmpty()) {
          run.checkpoint(new Place(5120));
          throw new Snooze(Duration.ofMillis(10));
        }
        run.log("resumed after " + run.lastCheckpoint(Place.class).get().after());
      }
      case "hoard" -> run.checkpoint("x".repeat(details.size()));
      case "flood" -> {
        for (int number = 0; number < 5000; number++) {
          run.log("x".repeat(500) + " line " + number);
        }
      }
      default -> await(run);
    }
  }

  private static void await(Run run) {
    run.log("before the gate");
    run.progress(3, 8);
    try {
      while (!Files.exists(Path.of(VARIABLES.get("TEST_FOLDER"), run.taskId()))) {
        Thread.sleep(20);
      }
      Thread.sleep(200);
    } catch (InterruptedException interrupt) {
      try {
        run.checkCancelled();
      } catch (Cancelled cancelled) {
        // It returns as if all were well, and the reason must still decide the outcome.
        say(cancelled.reason(), run);
        return;
      }
    }
    run.checkpoint("through");
    run.log("after the gate");
  }
}
