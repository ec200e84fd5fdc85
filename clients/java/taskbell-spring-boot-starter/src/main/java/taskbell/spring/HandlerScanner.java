package taskbell.spring;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.BeanInitializationException;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.config.EmbeddedValueResolver;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.MethodIntrospector.MetadataLookup;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.util.ClassUtils;

/** Finds the annotated methods of all beans, without creating any bean. */
final class HandlerScanner {
  private static final List<Class<? extends Annotation>> ANNOTATIONS =
      List.of(TaskHandler.class, BeforeRound.class, AfterRound.class);

  private record Role(Class<?> annotation, String type) {}

  private final ConfigurableListableBeanFactory beans;
  private final EmbeddedValueResolver placeholders;

  HandlerScanner(ConfigurableListableBeanFactory beans) {
    this.beans = beans;
    placeholders = new EmbeddedValueResolver(beans);
  }

  /** Puts the handler's name before the message of a failed check. */
  static <T> T checked(Object handler, Supplier<T> check) {
    try {
      return check.get();
    } catch (IllegalArgumentException | IllegalStateException error) {
      throw new BeanInitializationException(handler + ": " + error.getMessage(), error);
    }
  }

  List<HandlerMethod> scan() {
    var found = new ArrayList<HandlerMethod>();
    for (String name : beans.getBeanNamesForType(Object.class, true, false)) {
      // A scoped proxy's target is a bean too, and has the proxy that opens the transaction.
      Class<?> type =
          beans.containsBean(ScopedProxyUtils.getTargetBeanName(name)) ? null : classOf(name);
      if (type != null && !type.getName().startsWith("org.springframework.")) {
        ANNOTATIONS.forEach(annotation -> addMethods(name, type, annotation, found));
      }
    }
    found.sort(Comparator.comparing(HandlerMethod::toString));
    checkRoles(found);
    return List.copyOf(found);
  }

  String resolve(String text) {
    String value = placeholders.resolveStringValue(text);
    if (value != null && value.contains("${")) {
      throw new IllegalArgumentException("no property fills the placeholder in \"" + text + "\"");
    }
    return value == null ? "" : value.strip();
  }

  private Class<?> classOf(String name) {
    Object singleton = beans.isCurrentlyInCreation(name) ? null : beans.getSingleton(name);
    Class<?> type =
        AopUtils.isAopProxy(singleton)
            ? AopProxyUtils.ultimateTargetClass(singleton)
            : AutoProxyUtils.determineTargetClass(beans, name);
    return type == null ? null : ClassUtils.getUserClass(type);
  }

  private void addMethods(
      String name, Class<?> type, Class<? extends Annotation> wanted, List<HandlerMethod> found) {
    Map<Method, Annotation> methods;
    try {
      MetadataLookup<Annotation> lookup =
          method -> AnnotatedElementUtils.findMergedAnnotation(method, wanted);
      methods =
          AnnotationUtils.isCandidateClass(type, wanted)
              ? MethodIntrospector.selectMethods(type, lookup)
              : Map.of();
    } catch (IllegalStateException | LinkageError unreadable) {
      // Libraries have beans whose methods name optional classes. Spring's own scans skip them too.
      return;
    }
    methods.forEach(
        (method, annotation) -> {
          String given = (String) AnnotationUtils.getValue(annotation);
          found.add(
              checked(
                  HandlerMethod.describe(annotation, name, method),
                  () -> new HandlerMethod(name, type, method, annotation, resolve(given))));
        });
  }

  private static void checkRoles(List<HandlerMethod> methods) {
    var roles = new HashMap<Role, HandlerMethod>();
    for (HandlerMethod method : methods) {
      var role = new Role(method.annotation.annotationType(), method.type);
      HandlerMethod other = roles.put(role, method);
      if (other != null) {
        throw new BeanInitializationException(
            "%s and %s both have the type %s".formatted(other, method, method.type));
      }
    }
    for (HandlerMethod method : methods) {
      if (!roles.containsKey(new Role(TaskHandler.class, method.type))) {
        throw new BeanInitializationException(
            "%s: no @TaskHandler has the type %s".formatted(method, method.type));
      }
    }
  }
}
