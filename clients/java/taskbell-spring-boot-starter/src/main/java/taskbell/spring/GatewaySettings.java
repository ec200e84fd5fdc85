package taskbell.spring;

import java.nio.file.Path;
import java.util.List;
import java.util.function.Consumer;
import org.springframework.core.env.Environment;
import org.springframework.util.StringUtils;
import taskbell.TaskClient;
import taskbell.Worker;

/** How to reach the servers: the properties, or else the variables that all clients read. */
final class GatewaySettings {
  private final String servers;
  private final String app;
  private final String token;
  private final String tokenFile;

  GatewaySettings(TaskbellProperties properties, Environment environment) {
    List<String> listed = properties.getServers();
    servers =
        text(
            listed.isEmpty()
                ? environment.getProperty("TASKBELL_GATEWAY_URL")
                : String.join(",", listed));
    app = text(properties.getApp());
    String ownToken = text(properties.getToken());
    String ownFile = text(properties.getTokenFile());
    String sharedToken = text(environment.getProperty("TASKBELL_GATEWAY_TOKEN"));
    String sharedFile = text(environment.getProperty("TASKBELL_GATEWAY_TOKEN_FILE"));
    // Spring binds TASKBELL_TOKEN to taskbell.token, but it is also the command line's API token.
    boolean isApiToken =
        ownToken != null
            && ownToken.equals(text(environment.getProperty("TASKBELL_TOKEN")))
            && (ownFile != null || sharedToken != null || sharedFile != null);
    ownToken = isApiToken ? null : ownToken;
    boolean hasOwn = ownToken != null || ownFile != null;
    token = hasOwn ? ownToken : sharedToken;
    tokenFile = hasOwn ? ownFile : sharedFile;
  }

  void applyTo(Worker.Builder worker) {
    if (servers == null) {
      throw new IllegalStateException(
          "the app has a @TaskHandler, but no server: set taskbell.servers, or"
              + " taskbell.worker.enabled=false");
    }
    applyCredentials(worker::app, worker::token, worker::tokenFile);
    worker.servers(servers);
  }

  /** Without servers, the client wakes none. */
  void applyTo(TaskClient.Builder client) {
    if (servers == null) {
      client.servers();
    } else {
      applyCredentials(client::app, client::token, client::tokenFile);
      client.servers(servers);
    }
  }

  private void applyCredentials(
      Consumer<String> setApp, Consumer<String> setToken, Consumer<Path> setTokenFile) {
    if (app == null) {
      throw new IllegalStateException("set taskbell.app to the app's name on the servers");
    }
    if ((token == null) == (tokenFile == null)) {
      throw new IllegalStateException("set either taskbell.token or taskbell.token-file");
    }
    setApp.accept(app);
    if (token != null) {
      setToken.accept(token);
    } else {
      setTokenFile.accept(Path.of(tokenFile));
    }
  }

  private static String text(String value) {
    return StringUtils.hasText(value) ? value.strip() : null;
  }
}
