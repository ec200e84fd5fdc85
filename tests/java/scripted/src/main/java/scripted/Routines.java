package scripted;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import taskbell.Cancelled;
import taskbell.Run;

/** The actions that use no database and return nothing. */
final class Routines {
  record Details(String text, int size) {}

  private static final Path FOLDER = Path.of(System.getenv("TEST_FOLDER"));

  private Routines() {}

  /** Writes with one call, so that the lines of different threads do not mix. */
  static void printLine(String line) {
    System.out.writeBytes((line + "\n").getBytes(UTF_8));
  }

  static void say(String event, Run run) {
    printLine(
        "%s %s/%s attempt %s".formatted(event, run.taskId(), run.shard().index(), run.attempt()));
  }

  /** Waits for a file, and ignores cancellation. */
  static void passGate(String name, Run run) {
    say("at the gate " + name, run);
    boolean wasInterrupted = false;
    while (!Files.exists(FOLDER.resolve(name))) {
      try {
        Thread.sleep(20);
      } catch (InterruptedException interrupt) {
        wasInterrupted = true;
      }
    }
    if (wasInterrupted) {
      Thread.currentThread().interrupt();
    }
  }

  static void describe(Run run) {
    String shard = run.shard().index() + "/" + run.shard().count() + "=" + run.shard().parameter();
    run.log(run.type() + " round " + run.round() + " shard " + shard + " by " + run.origin());
    run.log("at " + run.scheduledAt().toEpochMilli() + " token " + run.fencingToken());
    String tenant = run.context().getAsJsonObject().get("tenant").getAsString();
    run.log(run.data(Details.class).text() + " for " + tenant);
  }

  static void parents(Run run) {
    for (Run.Parent parent : run.parents()) {
      Object round = parent.round() == null ? "-" : parent.round();
      Object second = parent.scheduledAt() == null ? "-" : parent.scheduledAt().getEpochSecond();
      run.log("after " + parent.id() + " " + round + " " + second);
    }
  }

  static void flood(Run run) {
    for (int number = 0; number < 5000; number++) {
      run.log("x".repeat(500) + " line " + number);
    }
  }

  static void await(Run run) {
    run.log("before the gate");
    run.progress(3, 8);
    try {
      while (!Files.exists(FOLDER.resolve(run.taskId()))) {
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
