package taskbell;

import java.net.URI;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;

/** The server URLs, the app and the gateway token. */
record Settings(List<URI> urls, String app, Tokens tokens) {
  private static final Pattern SERVER =
      Pattern.compile("((?i)wss?|https?)(://[^/]+.*?)(/gateway/v1(/socket|/messages)?)?/*");

  /** Builds the settings, reading each null argument from its environment variable. */
  static Settings find(String servers, String app, Tokens tokens) {
    servers = required(servers, "servers", "TASKBELL_GATEWAY_URL");
    var listed = Pattern.compile("[,\\s]+").splitAsStream(servers).filter(url -> !url.isEmpty());
    List<URI> urls = listed.map(Settings::endpoint).distinct().toList();
    if (urls.isEmpty()) {
      throw new IllegalArgumentException("the list of servers has no URL");
    }
    app = required(app, "app", "TASKBELL_APP");
    return new Settings(urls, app, tokens != null ? tokens : tokensFromEnv());
  }

  /** Returns an environment variable, or null if it is unset or blank. */
  static String readEnv(String name) {
    String value = System.getenv(name);
    return value == null || value.isBlank() ? null : value.strip();
  }

  private static String required(String given, String method, String variable) {
    String value = given == null || given.isBlank() ? readEnv(variable) : given.strip();
    if (value == null) {
      throw new IllegalArgumentException(
          "no %s: call %1$s(), or set %s".formatted(method, variable));
    }
    return value;
  }

  private static Tokens tokensFromEnv() {
    String text = readEnv("TASKBELL_GATEWAY_TOKEN");
    String file = readEnv("TASKBELL_GATEWAY_TOKEN_FILE");
    if (text != null && file != null) {
      throw new IllegalArgumentException("there is both a token and a token file: give one");
    }
    if (text == null && file == null) {
      throw new IllegalArgumentException(
          "no token: call token() or tokenFile(), "
              + "or set TASKBELL_GATEWAY_TOKEN or TASKBELL_GATEWAY_TOKEN_FILE");
    }
    return text != null ? new Tokens(text) : new Tokens(Path.of(file));
  }

  private static URI endpoint(String url) {
    // URLs are logged, so reject one that may contain a secret, and do not quote it.
    if (url.matches(".*[@?#].*")) {
      throw new IllegalArgumentException(
          "a server's URL takes no user, password, query or fragment");
    }
    var parts = SERVER.matcher(url);
    if (!parts.matches()) {
      throw new IllegalArgumentException(
          "a server's URL is ws://, wss://, http:// or https://, and host:port");
    }
    String scheme = parts.group(1).toLowerCase(Locale.ROOT);
    String path = scheme.startsWith("ws") ? "/gateway/v1/socket" : "/gateway/v1/messages";
    URI endpoint = URI.create(scheme + parts.group(2) + path);
    if (endpoint.getHost() == null) {
      throw new IllegalArgumentException(
          url + " has a bad port, or a host that Java cannot use, such as one with an underscore");
    }
    return endpoint;
  }
}
