package scripted;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.time.Duration;
import taskbell.Run;
import taskbell.Steps;

/** The actions that call durable steps, delays and waits. */
record StepActions(Run run, JsonObject action) {
  private static final JsonElement KEY = new JsonPrimitive("$key");

  JsonElement step(Steps steps, String verb, Run.Work<Exception> inside) throws Exception {
    Steps.Work<JsonElement, Exception> work =
        key -> {
          inside.run();
          JsonElement value = action.get("value");
          return KEY.equals(value)
              ? new JsonPrimitive(key)
              : Actions.GSON.toJsonTree(Values.expand(value));
        };
    String name = action.get(verb).getAsString();
    return verb.equals("step")
        ? steps.step(name, JsonElement.class, work)
        : steps.stepOnce(name, JsonElement.class, work);
  }

  JsonElement await(String verb) {
    String name = action.get(verb).getAsString();
    Duration duration = Values.seconds(action.get("for").getAsDouble());
    if (verb.equals("delay")) {
      run.delay(name, duration);
      return null;
    }
    return run.waitForSignal(name, JsonElement.class, duration).orElse(null);
  }
}
