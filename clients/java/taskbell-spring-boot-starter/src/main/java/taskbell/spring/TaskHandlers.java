package taskbell.spring;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.util.function.SingletonSupplier;
import taskbell.Handler;
import taskbell.HandlerOptions;
import taskbell.JsonCodec;
import taskbell.Recurring;
import taskbell.Run;
import taskbell.ShardResult;
import taskbell.Snooze;
import taskbell.Worker;
import taskbell.spi.AttemptInterceptor;

/** The app's handler methods. */
final class TaskHandlers implements SmartInitializingSingleton {
  private static final Duration DISABLED_SNOOZE = Duration.ofMinutes(1);

  private final ConfigurableListableBeanFactory beans;
  private final HandlerScanner scanner;
  private final Supplier<List<Consumer<Worker.Builder>>> registrations;
  private volatile List<HandlerMethod> methods;

  TaskHandlers(ConfigurableListableBeanFactory beans) {
    this.beans = beans;
    scanner = new HandlerScanner(beans);
    registrations = SingletonSupplier.of(this::prepareAll);
  }

  /** Checks the handlers at start-up, also if beans are lazy or the worker is disabled. */
  @Override
  public void afterSingletonsInstantiated() {
    registrations.get();
  }

  boolean isEmpty() {
    return registrations.get().isEmpty();
  }

  /** A worker's builder with the handlers, the codec and the interceptors, but no server. */
  Worker.Builder newBuilder() {
    Worker.Builder builder = Worker.builder().codec(beans.getBean(JsonCodec.class));
    beans.getBeanProvider(AttemptInterceptor.class).orderedStream().forEach(builder::intercept);
    registrations.get().forEach(registration -> registration.accept(builder));
    return builder;
  }

  /** The type of the one handler that takes this class, or null if none does. */
  String typeOf(Class<?> data) {
    // A bean may schedule while it is created, when other beans' classes may still be unknown.
    List<HandlerMethod> known = methods != null ? methods : scanner.scan();
    List<String> types =
        known.stream()
            .filter(method -> method.annotation instanceof TaskHandler && method.takes(data))
            .map(method -> method.type)
            .toList();
    if (types.size() > 1) {
      throw new IllegalArgumentException(
          "type: the handlers of %s all take %s, so name one".formatted(types, data.getName()));
    }
    return types.isEmpty() ? null : types.get(0);
  }

  private List<Consumer<Worker.Builder>> prepareAll() {
    methods = scanner.scan();
    HandlerInvoker invoker =
        beans.getBeanProvider(HandlerInvoker.class).getIfAvailable(HandlerInvoker::new);
    return methods.stream()
        .map(method -> HandlerScanner.checked(method, () -> prepare(method, invoker)))
        .toList();
  }

  private Consumer<Worker.Builder> prepare(HandlerMethod method, HandlerInvoker invoker) {
    var call = new Call(method, beanOf(method, invoker), invoker);
    if (method.annotation instanceof BeforeRound) {
      return builder -> builder.beforeRound(method.type, call);
    }
    if (method.annotation instanceof AfterRound) {
      return builder -> builder.afterRound(method.type, call::handle);
    }
    var settings =
        new HandlerSettings((TaskHandler) method.annotation, method.type, scanner::resolve);
    HandlerOptions options = settings.options();
    Optional<Recurring> recurring = settings.recurring();
    Handler handler = settings.isCronDisabled() ? withoutCron(settings.taskId(), call) : call;
    return builder -> {
      builder.handle(method.type, options, handler);
      recurring.ifPresent(builder::recurring);
    };
  }

  /** A singleton is kept, since a closing context may refuse to look it up. */
  private Supplier<Object> beanOf(HandlerMethod method, HandlerInvoker invoker) {
    Supplier<Object> lookup =
        () -> {
          Object bean = beans.getBean(method.beanName);
          invoker.prepare(method, bean);
          return bean;
        };
    Object first = lookup.get();
    return beans.isSingleton(method.beanName) ? () -> first : lookup;
  }

  /**
   * The task outlives its declaration, so its rounds still open. They are left to a process whose
   * cron is enabled.
   */
  private static Handler withoutCron(String taskId, Handler handler) {
    return run -> {
      if (run.taskId().equals(taskId) && run.origin().equals("schedule")) {
        run.log("the cron is disabled in this process; pause or delete the task to end its rounds");
        throw new Snooze(DISABLED_SNOOZE);
      }
      handler.handle(run);
    };
  }

  private record Call(HandlerMethod method, Supplier<Object> bean, HandlerInvoker invoker)
      implements Handler {
    @Override
    public void handle(Run run) throws Exception {
      handle(run, List.of());
    }

    void handle(Run run, List<ShardResult> results) throws Exception {
      invoker.invoke(method, bean.get(), run, method.arguments(run, results));
    }
  }
}
