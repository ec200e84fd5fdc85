package taskbell;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Types;
import taskbell.spi.StepRow;

/** The SQL that a server sends for transactions. */
record MarkStatements(JsonObject fields) {
  String engine() {
    return Json.string(fields, "engine");
  }

  boolean has(String name) {
    return fields.get(name) instanceof JsonObject;
  }

  /** Runs a statement, and returns how many rows it changed. */
  int execute(String name, Connection connection, Run run, JsonElement value) throws SQLException {
    return execute(name, connection, run, value, null);
  }

  /** The same, for a statement that has a step's parameters. */
  int execute(String name, Connection connection, Run run, JsonElement value, StepRow step)
      throws SQLException {
    JsonObject definition = fields.getAsJsonObject(name);
    try (PreparedStatement sql = connection.prepareStatement(Json.string(definition, "sql"))) {
      int index = 0;
      for (JsonElement parameter : definition.getAsJsonArray("params")) {
        index++;
        switch (parameter.getAsString()) {
          case "task_id" -> sql.setString(index, run.taskId());
          case "shard" -> sql.setInt(index, run.shard().index());
          case "fencing_token" -> sql.setLong(index, run.fencingToken());
          case "commits" -> sql.setInt(index, run.transactions.commits());
          case "value" -> sql.setString(index, value == null ? null : value.toString());
          case "step_name" -> sql.setString(index, step.name());
          case "step_kind" -> sql.setString(index, step.kind());
          case "step_state" -> sql.setString(index, step.state());
          case "wait_ms" -> sql.setObject(index, step.waitMillis(), Types.BIGINT);
          default -> throw new IllegalStateException("upgrade this client to bind " + parameter);
        }
      }
      sql.execute();
      return sql.getUpdateCount();
    }
  }
}
