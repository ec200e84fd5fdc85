package taskbell;

import com.google.gson.JsonObject;
import java.util.List;
import java.util.Map;
import taskbell.spi.AttemptInterceptor;
import taskbell.spi.Outcome;

/** Turns a {@code run} message into a call of its handler. */
record Dispatcher(
    Map<Handlers.Key, Handler> handlers,
    List<AttemptInterceptor> interceptors,
    TaskClient client,
    String canary) {

  Handler handlerOf(JsonObject message) {
    var key = new Handlers.Key(Json.string(message, "type"), Json.string(message, "phase"));
    Handler handler = handlers.get(key);
    if (handler == null) {
      throw new IllegalArgumentException("the worker has no " + key);
    }
    return handler;
  }

  Outcome execute(Attempt attempt, JsonObject message, Runnable onReported) {
    var run = new Run(message, attempt, client, canary);
    return new Execution(attempt, run, started -> handlerOf(message).handle(started))
        .execute(interceptors, onReported);
  }
}
