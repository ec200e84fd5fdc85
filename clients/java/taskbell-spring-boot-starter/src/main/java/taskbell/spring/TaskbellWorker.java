package taskbell.spring;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletionException;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.ApplicationContext;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.util.StringUtils;
import taskbell.Worker;
import taskbell.WorkerState;

/** Runs the app's handlers from when the app is ready until its context stops. */
public final class TaskbellWorker implements SmartLifecycle, SmartInitializingSingleton {
  /** It stops after the web server, and before executors, schedulers and connection factories. */
  private static final int PHASE = DEFAULT_PHASE - 4096;

  private static final int MAX_SLOTS = 1000;
  private static final Duration DEFAULT_PHASE_TIMEOUT = Duration.ofSeconds(30);
  private static final Log LOG = LogFactory.getLog(TaskbellWorker.class);

  private final ApplicationContext context;
  private final TaskbellProperties properties;
  private final TaskHandlers handlers;

  /** Null if there is nothing to run. A restarted context needs a new worker. */
  private Worker.Builder builder;

  private boolean isReady;
  private boolean isRunning;
  private volatile Worker worker;
  private volatile Throwable fatalError;

  TaskbellWorker(ApplicationContext context, TaskbellProperties properties, TaskHandlers handlers) {
    this.context = context;
    this.properties = properties;
    this.handlers = handlers;
  }

  /** Empty before the app is ready, and if it has no handlers or the worker is disabled. */
  public Optional<WorkerState> state() {
    return Optional.ofNullable(worker).map(Worker::state);
  }

  /** Why the worker has stopped by itself, such as a refused token. */
  public Optional<Throwable> fatalError() {
    return Optional.ofNullable(fatalError);
  }

  @Override
  public synchronized void afterSingletonsInstantiated() {
    if (!properties.getWorker().isEnabled() || handlers.isEmpty()) {
      return;
    }
    if (properties.getSlots() < 1 || properties.getSlots() > MAX_SLOTS) {
      throw new IllegalStateException("taskbell.slots must be from 1 to " + MAX_SLOTS);
    }
    builder = handlers.newBuilder().slots(properties.getSlots()).shutdownGrace(grace());
    builder.canary(StringUtils.hasText(properties.getCanary()) ? properties.getCanary() : null);
    new GatewaySettings(properties, context.getEnvironment()).applyTo(builder);
    // Bad settings must stop the start-up before the app serves requests.
    builder.build();
  }

  @Override
  public synchronized void start() {
    isRunning = true;
    startIfReady();
  }

  /**
   * Blocks until the handlers have ended. Spring's timeout for a phase covers only callbacks, so
   * the pool cannot close under a handler even if the grace period is the longer of the two.
   */
  @Override
  public synchronized void stop() {
    isRunning = false;
    if (worker != null) {
      worker.close();
    }
  }

  @Override
  public synchronized boolean isRunning() {
    return isRunning;
  }

  @Override
  public int getPhase() {
    return PHASE;
  }

  @EventListener
  synchronized void onReady(ApplicationReadyEvent event) {
    if (event.getApplicationContext() == context) {
      isReady = true;
      startIfReady();
    }
  }

  /** Drains while the web server does, so that the two grace periods do not add up. */
  @EventListener
  void onClosed(ContextClosedEvent event) {
    Worker current = worker;
    if (event.getApplicationContext() == context && current != null) {
      current.requestStop();
    }
  }

  private void startIfReady() {
    if (builder != null && isReady && isRunning && state().map(WorkerState::stopped).orElse(true)) {
      fatalError = null;
      worker = builder.build();
      worker.start().exceptionally(this::onFatalError);
    }
  }

  private Void onFatalError(Throwable error) {
    fatalError = error instanceof CompletionException ? error.getCause() : error;
    LOG.error("No @TaskHandler runs until this app is restarted: " + fatalError.getMessage());
    FailureExit.arm(() -> fatalError != null && isRunning());
    return null;
  }

  private Duration grace() {
    Duration grace = properties.getShutdownGrace();
    if (grace == null) {
      return Binder.get(context.getEnvironment())
          .bind("spring.lifecycle.timeout-per-shutdown-phase", Duration.class)
          .orElse(DEFAULT_PHASE_TIMEOUT);
    }
    if (grace.isNegative()) {
      throw new IllegalStateException("taskbell.shutdown-grace cannot be negative");
    }
    return grace;
  }
}
