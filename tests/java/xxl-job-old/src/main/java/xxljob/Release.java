package xxljob;

import com.xxl.job.core.biz.model.ReturnT;
import com.xxl.job.core.executor.XxlJobExecutor;
import com.xxl.job.core.handler.impl.MethodJobHandler;
import com.xxl.job.core.log.XxlJobLogger;
import com.xxl.job.core.util.ShardingUtil;
import java.lang.reflect.Method;

/** The calls that are specific to xxl-job-core 2.2. */
final class Release {
  private Release() {}

  /** A bean with a method of the form that {@code @XxlJob} takes. */
  public record Bean(Job job) {
    public ReturnT<String> execute(String param) throws Exception {
      return new ReturnT<>(ReturnT.SUCCESS_CODE, job.run(param));
    }
  }

  static void register(String name, Job job) throws NoSuchMethodException {
    Method method = Bean.class.getMethod("execute", String.class);
    XxlJobExecutor.registJobHandler(name, new MethodJobHandler(new Bean(job), method, null, null));
  }

  static void keepLogsIn(XxlJobExecutor executor, String folder) {
    executor.setLogPath(folder);
  }

  static void log(String line) {
    XxlJobLogger.log("{}", line);
  }

  static String shard() {
    ShardingUtil.ShardingVO shard = ShardingUtil.getShardingVo();
    return shard.getIndex() + "/" + shard.getTotal();
  }
}
