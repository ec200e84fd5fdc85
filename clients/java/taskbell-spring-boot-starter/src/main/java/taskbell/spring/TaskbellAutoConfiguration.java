package taskbell.spring;

import javax.sql.DataSource;
import org.springframework.beans.factory.NoUniqueBeanDefinitionException;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.core.env.Environment;
import org.springframework.transaction.TransactionManager;
import taskbell.JsonCodec;
import taskbell.TaskClient;
import taskbell.Tasks;

/** Provides {@link Tasks}, and runs the app's {@link TaskHandler} methods. */
@AutoConfiguration(
    afterName = {
      "org.springframework.boot.autoconfigure.jdbc.DataSourceAutoConfiguration",
      "org.springframework.boot.jdbc.autoconfigure.DataSourceAutoConfiguration"
    })
@EnableConfigurationProperties(TaskbellProperties.class)
@Import({HealthConfiguration.class, ObservabilityConfiguration.class})
public final class TaskbellAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean
  JsonCodec taskbellJsonCodec(ApplicationContext context) {
    return JsonCodecs.of(context);
  }

  @Bean
  TaskHandlers taskbellHandlers(ConfigurableListableBeanFactory beans) {
    return new TaskHandlers(beans);
  }

  @Bean
  TaskbellWorker taskbellWorker(
      ApplicationContext context, TaskbellProperties properties, TaskHandlers handlers) {
    return new TaskbellWorker(context, properties, handlers);
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.jdbc.datasource.DataSourceUtils")
  @ConditionalOnBean(DataSource.class)
  static class Jdbc {
    @Bean
    AppDatabase taskbellDatabase(
        @TaskbellDataSource ObjectProvider<DataSource> marked, ObjectProvider<DataSource> any) {
      try {
        return new AppDatabase(marked.getIfAvailable(any::getObject));
      } catch (NoUniqueBeanDefinitionException several) {
        throw new IllegalStateException(
            "mark the one DataSource that has Taskbell's tables with @TaskbellDataSource or"
                + " @Primary; the app has "
                + several.getBeanNamesFound());
      }
    }

    @Bean
    JdbcInvoker taskbellTransactions(AppDatabase database, ApplicationContext context) {
      // Injection would leave out the managers that are not default candidates.
      var managers = context.getBeansOfType(TransactionManager.class, false, true);
      var primary = context.getBeanProvider(TransactionManager.class, false).getIfUnique();
      return new JdbcInvoker(database, primary, managers.values());
    }

    @Bean
    @ConditionalOnMissingBean
    Tasks taskbellTasks(
        AppDatabase database,
        TaskbellProperties properties,
        Environment environment,
        JsonCodec codec,
        TaskHandlers handlers,
        ObjectProvider<CurrentTrace> trace) {
      TaskClient.Builder client = TaskClient.builder().codec(codec).types(handlers::typeOf);
      trace.ifAvailable(current -> client.traceparent(current::traceparent));
      new GatewaySettings(properties, environment).applyTo(client);
      return client.build().on(database);
    }
  }
}
