package taskbell.spring;

import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.EntityTransaction;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.springframework.dao.support.DataAccessUtils;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.jdbc.datasource.SimpleConnectionHandle;
import org.springframework.orm.jpa.EntityManagerFactoryInfo;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.transaction.TransactionManager;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** What a mark needs of JPA. Load this class only if the app has JPA. */
final class Jpa {
  private Jpa() {}

  /** Sends the pending writes, which may wait for locks and so must come before the mark. */
  static void flush() {
    joinedManagers().forEach(Jpa::flush);
  }

  /** Forgets the pending writes, and detaches all entities. */
  static void clear() {
    joinedManagers().values().forEach(EntityManager::clear);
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

  /** Null unless it is JPA's manager. */
  static Object dataSourceOf(TransactionManager manager) {
    return manager instanceof JpaTransactionManager jpa ? jpa.getDataSource() : null;
  }

  static boolean isRollbackOnly(ConnectionHolder connection) {
    var owner = ownerOf(connection);
    return owner != null && owner.getValue().getTransaction().getRollbackOnly();
  }

  /**
   * Ends JPA's transaction and begins another, or returns false if the connection's transaction is
   * not JPA's. A rollback detaches all entities, so a commit does too, or a later attempt would
   * behave differently from the first.
   */
  static boolean restart(ConnectionHolder connection, boolean commits) {
    var owner = ownerOf(connection);
    if (owner == null) {
      return false;
    }
    EntityTransaction transaction = owner.getValue().getTransaction();
    try {
      if (commits) {
        transaction.commit();
      } else {
        transaction.rollback();
      }
    } catch (RuntimeException error) {
      throw translate(owner.getKey(), error);
    } finally {
      owner.getValue().clear();
      if (!transaction.isActive()) {
        transaction.begin();
      }
    }
    return true;
  }

  /** The entity manager whose transaction has this connection, or null. */
  private static Map.Entry<EntityManagerFactory, EntityManager> ownerOf(ConnectionHolder holder) {
    // JDBC's transaction manager binds a plain connection, and JPA's a handle to its own.
    if (holder.getConnectionHandle() instanceof SimpleConnectionHandle) {
      return null;
    }
    var joined = joinedManagers().entrySet();
    return joined.stream()
        .filter(entry -> joined.size() == 1 || isOn(entry.getKey(), holder))
        .findFirst()
        .orElse(null);
  }

  private static boolean isOn(EntityManagerFactory factory, ConnectionHolder holder) {
    return factory instanceof EntityManagerFactoryInfo info
        && info.getDataSource() != null
        && TransactionSynchronizationManager.getResource(info.getDataSource()) == holder;
  }

  private static void flush(EntityManagerFactory factory, EntityManager manager) {
    try {
      manager.flush();
    } catch (RuntimeException error) {
      throw translate(factory, error);
    }
  }

  /** Callers expect the exception that Spring's commit would have thrown. */
  private static RuntimeException translate(EntityManagerFactory factory, RuntimeException error) {
    return factory instanceof EntityManagerFactoryInfo info && info.getJpaDialect() != null
        ? DataAccessUtils.translateIfNecessary(error, info.getJpaDialect())
        : error;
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
