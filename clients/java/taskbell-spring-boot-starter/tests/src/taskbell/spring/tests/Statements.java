package taskbell.spring.tests;

import com.mysql.cj.MysqlConnection;
import com.mysql.cj.Query;
import com.mysql.cj.interceptors.QueryInterceptor;
import com.mysql.cj.log.Log;
import com.mysql.cj.protocol.Resultset;
import com.mysql.cj.protocol.ServerSession;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import taskbell.Run;

/** Records, in the driver, the order in which each task's handler writes, marks and commits. */
public final class Statements implements QueryInterceptor {
  private static final Map<String, List<String>> BY_TASK = new ConcurrentHashMap<>();

  static List<String> of(String task) {
    return BY_TASK.computeIfAbsent(task, key -> new CopyOnWriteArrayList<>());
  }

  @Override
  public <T extends Resultset> T preProcess(Supplier<String> sql, Query query) {
    String kind = kindOf(String.valueOf(sql.get()).toLowerCase());
    if (kind != null) {
      Run.current().ifPresent(run -> of(run.taskId()).add(kind));
    }
    return null;
  }

  private static String kindOf(String sql) {
    if (sql.startsWith("insert into effect")) {
      return "write";
    } else if (sql.contains("into taskstep")) {
      return "step";
    } else if (sql.contains("taskrun")) {
      return "mark";
    } else if (sql.contains("get_lock")) {
      return "begin";
    } else if (sql.contains("release_lock")) {
      return "end";
    }
    return sql.equals("commit") || sql.equals("rollback") ? sql : null;
  }

  @Override
  public <T extends Resultset> T postProcess(
      Supplier<String> sql, Query query, T result, ServerSession session) {
    return null;
  }

  @Override
  public QueryInterceptor init(MysqlConnection connection, Properties properties, Log log) {
    return this;
  }

  @Override
  public boolean executeTopLevelOnly() {
    return false;
  }

  @Override
  public void destroy() {}
}
