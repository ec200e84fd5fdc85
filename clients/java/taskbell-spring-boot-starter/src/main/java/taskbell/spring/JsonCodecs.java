package taskbell.spring;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import java.lang.reflect.Type;
import java.util.Optional;
import org.springframework.context.ApplicationContext;
import org.springframework.util.ClassUtils;
import taskbell.JsonCodec;
import tools.jackson.databind.json.JsonMapper;

/** Chooses how data becomes JSON. Each Jackson is loaded only if the app has it. */
final class JsonCodecs {
  private JsonCodecs() {}

  static JsonCodec of(ApplicationContext context) {
    ClassLoader loader = JsonCodecs.class.getClassLoader();
    boolean has3 = ClassUtils.isPresent("tools.jackson.databind.json.JsonMapper", loader);
    boolean has2 = ClassUtils.isPresent("com.fasterxml.jackson.databind.ObjectMapper", loader);
    return Optional.<JsonCodec>empty()
        .or(() -> has3 ? Jackson3.ofApp(context) : Optional.empty())
        .or(() -> has2 ? Jackson2.ofApp(context) : Optional.empty())
        .or(() -> has3 ? Optional.of(Jackson3.standard()) : Optional.empty())
        .or(() -> has2 ? Optional.of(Jackson2.standard()) : Optional.empty())
        // Boot's own Gson exists only because Taskbell depends on Gson, and cannot write java.time.
        .orElseGet(JsonCodec::standard);
  }

  private record Jackson3(JsonMapper mapper) implements JsonCodec {
    static Optional<JsonCodec> ofApp(ApplicationContext context) {
      return Optional.ofNullable(context.getBeanProvider(JsonMapper.class).getIfAvailable())
          .map(Jackson3::new);
    }

    static JsonCodec standard() {
      return new Jackson3(JsonMapper.builder().findAndAddModules().build());
    }

    @Override
    public String encode(Object value) {
      return mapper.writeValueAsString(value);
    }

    @Override
    public Object decode(String json, Type type) {
      return mapper.readValue(json, mapper.constructType(type));
    }
  }

  private record Jackson2(ObjectMapper mapper) implements JsonCodec {
    static Optional<JsonCodec> ofApp(ApplicationContext context) {
      return Optional.ofNullable(context.getBeanProvider(ObjectMapper.class).getIfAvailable())
          .map(Jackson2::new);
    }

    /** Boot 3 has no mapper without spring-web. This one has the settings that Boot's would. */
    static JsonCodec standard() {
      return new Jackson2(
          new ObjectMapper()
              .findAndRegisterModules()
              .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
              .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS)
              .disable(SerializationFeature.WRITE_DURATIONS_AS_TIMESTAMPS));
    }

    @Override
    public String encode(Object value) throws Exception {
      return mapper.writeValueAsString(value);
    }

    @Override
    public Object decode(String json, Type type) throws Exception {
      return mapper.readValue(json, mapper.constructType(type));
    }
  }
}
