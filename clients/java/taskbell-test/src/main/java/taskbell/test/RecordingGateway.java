package taskbell.test;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.util.ArrayList;
import java.util.List;
import taskbell.spi.LocalGateway;
import taskbell.spi.StepRow;

/** Answers one run's messages as a server would, and keeps them. */
final class RecordingGateway implements LocalGateway {
  final List<String> lines = new ArrayList<>();
  JsonObject progress;
  JsonObject result;
  private final Marks marks;
  private final Flow flow;
  private final JsonArray shardResults;
  private final boolean isTakenBack;

  RecordingGateway(Marks marks, Flow flow, JsonArray shardResults, boolean isTakenBack) {
    this.marks = marks;
    this.flow = flow;
    this.shardResults = shardResults;
    this.isTakenBack = isTakenBack;
  }

  @Override
  public synchronized JsonObject call(String kind, JsonObject body) {
    var reply = new JsonObject();
    switch (kind) {
      case "log" -> {
        body.getAsJsonArray("lines").forEach(line -> lines.add(line.getAsString()));
        progress = body.has("progress") ? body.getAsJsonObject("progress") : progress;
      }
      case "checkpoint" -> marks.add(null, "checkpoint", body.get("checkpoint"));
      case "results" -> reply.add("results", shardResults);
      case "steps" -> reply.add("steps", flow.describe());
      case "step" ->
          marks.add(
              null, new StepRow(text(body, "name"), text(body, "kind"), body.get("value"), null));
      case "wait" -> {
        StepRow row =
            flow.await(text(body, "name"), text(body, "kind"), body.get("wait_ms").getAsLong());
        marks.add(null, row);
        reply.add("value", row.value());
        reply.addProperty("suspend", row.isDone() ? null : row.name());
      }
      case "result" -> result = body;
      default -> throw new IllegalStateException("the test kit does not know the message " + kind);
    }
    return reply;
  }

  @Override
  public void begin(Connection connection) {
    marks.begin(connection);
  }

  @Override
  public boolean isSameTransaction(Connection connection) {
    return !marks.hasEnded(connection);
  }

  @Override
  public boolean hasCompleted() {
    return !marks.committed("complete", false).isEmpty();
  }

  @Override
  public boolean mark(Connection connection, String statement, JsonElement value) {
    if (!isTakenBack) {
      marks.add(connection, statement, value);
    }
    return !isTakenBack;
  }

  @Override
  public boolean step(Connection connection, StepRow row) {
    if (!isTakenBack) {
      marks.add(connection, row);
    }
    return !isTakenBack;
  }

  @Override
  public void rolledBack() {
    marks.rollBackLastUnwatched();
  }

  private static String text(JsonObject body, String field) {
    return body.get(field).getAsString();
  }
}
