package taskbell.spring;

import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.springframework.dao.support.DataAccessUtils;
import org.springframework.orm.jpa.EntityManagerFactoryInfo;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** What a mark needs of JPA. Load this class only if the app has JPA. */
final class Jpa {
  private Jpa() {}

  /** Sends the pending writes, which may wait for locks and so must come before the mark. */
  static void flush() {
    joinedManagers().forEach(Jpa::flush);
  }

  /**
   * Whether the connection returns to the pool during the commit or rollback. Spring tells
   * Hibernate to keep it, unless the app chooses another mode.
   */
  static boolean releasesConnectionAtCommit() {
    return joinedManagers().keySet().stream()
        .map(factory -> factory.getProperties().get("hibernate.connection.handling_mode"))
        .anyMatch(mode -> !String.valueOf(mode).toUpperCase(Locale.ROOT).endsWith("HOLD"));
  }

  private static void flush(EntityManagerFactory factory, EntityManager manager) {
    try {
      manager.flush();
    } catch (RuntimeException error) {
      // Callers expect the exception that the commit would have thrown.
      throw factory instanceof EntityManagerFactoryInfo info && info.getJpaDialect() != null
          ? DataAccessUtils.translateIfNecessary(error, info.getJpaDialect())
          : error;
    }
  }

  private static Map<EntityManagerFactory, EntityManager> joinedManagers() {
    var managers = new HashMap<EntityManagerFactory, EntityManager>();
    for (var resource : TransactionSynchronizationManager.getResourceMap().entrySet()) {
      if (resource.getKey() instanceof EntityManagerFactory factory
          && resource.getValue() instanceof EntityManagerHolder holder
          && holder.getEntityManager().isJoinedToTransaction()) {
        managers.put(factory, holder.getEntityManager());
      }
    }
    return managers;
  }
}
