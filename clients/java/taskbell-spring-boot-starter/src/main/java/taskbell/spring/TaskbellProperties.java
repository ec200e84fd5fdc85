package taskbell.spring;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.logging.LogLevel;

/** The {@code taskbell.*} properties. */
@ConfigurationProperties("taskbell")
public class TaskbellProperties {
  /**
   * URLs of the Taskbell servers, tried in order. ws:// and wss:// use a WebSocket, and http:// and
   * https:// use long polling. Defaults to TASKBELL_GATEWAY_URL.
   */
  private List<String> servers = new ArrayList<>();

  /** Name of the app in the servers' configuration. */
  private String app;

  /** Gateway token of the app. Defaults to TASKBELL_GATEWAY_TOKEN. */
  private String token;

  /**
   * Path of a file with the gateway token, which is read again for each session. Defaults to
   * TASKBELL_GATEWAY_TOKEN_FILE.
   */
  private String tokenFile;

  /** Number of runs that this process executes at once, from 1 to 1000. */
  private int slots = 16;

  /** Version of this process, if it is a canary. */
  private String canary;

  /**
   * Time that handlers get to finish at a shutdown, before they are cancelled. Defaults to
   * spring.lifecycle.timeout-per-shutdown-phase.
   */
  private Duration shutdownGrace;

  /** Lowest level of the handlers' log lines that Taskbell's console shows. */
  private LogLevel consoleLevel = LogLevel.INFO;

  private final Worker worker = new Worker();

  public List<String> getServers() {
    return servers;
  }

  public void setServers(List<String> servers) {
    this.servers = servers;
  }

  public String getApp() {
    return app;
  }

  public void setApp(String app) {
    this.app = app;
  }

  public String getToken() {
    return token;
  }

  public void setToken(String token) {
    this.token = token;
  }

  public String getTokenFile() {
    return tokenFile;
  }

  public void setTokenFile(String tokenFile) {
    this.tokenFile = tokenFile;
  }

  public int getSlots() {
    return slots;
  }

  public void setSlots(int slots) {
    this.slots = slots;
  }

  public String getCanary() {
    return canary;
  }

  public void setCanary(String canary) {
    this.canary = canary;
  }

  public Duration getShutdownGrace() {
    return shutdownGrace;
  }

  public void setShutdownGrace(Duration shutdownGrace) {
    this.shutdownGrace = shutdownGrace;
  }

  public LogLevel getConsoleLevel() {
    return consoleLevel;
  }

  public void setConsoleLevel(LogLevel consoleLevel) {
    this.consoleLevel = consoleLevel;
  }

  public Worker getWorker() {
    return worker;
  }

  /** The {@code taskbell.worker.*} properties. */
  public static class Worker {
    /** Whether this process runs its handlers. It can schedule tasks either way. */
    private boolean enabled = true;

    public boolean isEnabled() {
      return enabled;
    }

    public void setEnabled(boolean enabled) {
      this.enabled = enabled;
    }
  }
}
