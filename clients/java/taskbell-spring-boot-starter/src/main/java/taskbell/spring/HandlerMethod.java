package taskbell.spring;

import java.lang.annotation.Annotation;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Flow;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.GenericTypeResolver;
import org.springframework.core.KotlinDetector;
import org.springframework.core.MethodParameter;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.core.ResolvableType;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Async;
import org.springframework.util.ReflectionUtils;
import taskbell.Run;
import taskbell.ShardResult;
import taskbell.TaskType;

/** A bean's method that handles a type's shards, or runs before or after its rounds. */
final class HandlerMethod {
  private enum Parameter {
    RUN,
    RESULTS,
    DATA
  }

  private static final ResolvableType RESULTS =
      ResolvableType.forClassWithGenerics(List.class, ShardResult.class);

  final String beanName;
  final Class<?> beanClass;
  final Method method;
  final Annotation annotation;

  /** In lower case, as the server has it. */
  final String type;

  private final List<Parameter> parameters = new ArrayList<>();
  private Type dataType;
  private Class<?> dataClass;

  /** Throws {@link IllegalArgumentException} if the method cannot be a handler. */
  HandlerMethod(
      String beanName, Class<?> beanClass, Method method, Annotation annotation, String givenType) {
    this.beanName = beanName;
    this.beanClass = beanClass;
    this.method = method;
    this.annotation = annotation;
    requireSynchronous();
    for (int index = 0; index < method.getParameterCount(); index++) {
      addParameter(new MethodParameter(method, index).withContainingClass(beanClass));
    }
    type = findType(givenType).strip().toLowerCase(Locale.ROOT);
  }

  static String describe(Annotation annotation, String beanName, Method method) {
    return "@%s on %s.%s() of the bean '%s'"
        .formatted(
            annotation.annotationType().getSimpleName(),
            method.getDeclaringClass().getSimpleName(),
            method.getName(),
            beanName);
  }

  boolean takes(Class<?> data) {
    return data == dataClass;
  }

  Object[] arguments(Run run, List<ShardResult> results) {
    var arguments = new Object[parameters.size()];
    for (int index = 0; index < arguments.length; index++) {
      arguments[index] =
          switch (parameters.get(index)) {
            case RUN -> run;
            case RESULTS -> results;
            case DATA -> run.data(dataType);
          };
    }
    return arguments;
  }

  /** The method to call on this bean, which may be a proxy. */
  Method on(Object bean) {
    if (AopUtils.isCglibProxy(bean) && Modifier.isFinal(method.getModifiers())) {
      throw new IllegalArgumentException("it is final, so the bean's proxy cannot pass it on");
    }
    Method invocable = AopUtils.selectInvocableMethod(method, bean.getClass());
    ReflectionUtils.makeAccessible(invocable);
    return invocable;
  }

  /** Throws what the method throws. */
  Object call(Object bean, Object[] arguments) throws Exception {
    try {
      return on(bean).invoke(bean, arguments);
    } catch (InvocationTargetException wrapper) {
      ReflectionUtils.rethrowException(wrapper.getCause());
      throw wrapper;
    }
  }

  /** Null, as from a void method, leaves what the handler passed to {@link Run#setResult}. */
  static void saveResult(Run run, Object returned) {
    if (returned != null) {
      run.setResult(returned);
    }
  }

  @Override
  public String toString() {
    return describe(annotation, beanName, method);
  }

  private void requireSynchronous() {
    if (Modifier.isStatic(method.getModifiers())) {
      throw new IllegalArgumentException("it must not be static");
    }
    Class<?> returned = method.getReturnType();
    boolean isAsync =
        Stream.of(Future.class, CompletionStage.class, Flow.Publisher.class)
                .anyMatch(async -> async.isAssignableFrom(returned))
            || ReactiveAdapterRegistry.getSharedInstance().getAdapter(returned) != null
            || KotlinDetector.isSuspendingFunction(method)
            || AnnotatedElementUtils.hasAnnotation(method, Async.class)
            || AnnotatedElementUtils.hasAnnotation(beanClass, Async.class);
    if (isAsync) {
      throw new IllegalArgumentException(
          "it is asynchronous, so the run would succeed before its work is done");
    }
  }

  private void addParameter(MethodParameter declared) {
    ResolvableType declaredType = ResolvableType.forMethodParameter(declared);
    Parameter parameter = Parameter.DATA;
    if (declaredType.toClass() == Run.class) {
      parameter = Parameter.RUN;
    } else if (RESULTS.isAssignableFrom(declaredType) && !declaredType.hasUnresolvableGenerics()) {
      if (!(annotation instanceof AfterRound)) {
        throw new IllegalArgumentException("only @AfterRound gets the shards' results");
      }
      parameter = Parameter.RESULTS;
    } else {
      dataType = GenericTypeResolver.resolveType(declared.getGenericParameterType(), beanClass);
      dataClass = declaredType.toClass();
    }
    if (parameters.contains(parameter)) {
      throw new IllegalArgumentException(
          "it may take the task's data and a Run, each once, but has the parameters "
              + Stream.of(method.getParameterTypes()).map(Class::getSimpleName).toList());
    }
    parameters.add(parameter);
  }

  private String findType(String given) {
    if (!given.isBlank()) {
      return given;
    }
    TaskType named = dataClass == null ? null : dataClass.getAnnotation(TaskType.class);
    if (named == null) {
      throw new IllegalArgumentException("name a type, or take data whose class has @TaskType");
    }
    return named.value();
  }
}
