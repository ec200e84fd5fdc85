package xxljob;

import com.xxl.job.core.context.XxlJobHelper;
import com.xxl.job.core.executor.XxlJobExecutor;
import com.xxl.job.core.handler.impl.MethodJobHandler;
import com.xxl.job.core.log.XxlJobFileAppender;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.file.Path;

/** The calls that are specific to xxl-job-core 3.3. */
final class Release {
  private Release() {}

  /** A bean with a method of the form that {@code @XxlJob} takes. */
  public record Bean(Job job) {
    public void execute() throws Exception {
      XxlJobHelper.handleSuccess(job.run(XxlJobHelper.getJobParam()));
    }
  }

  static void register(String name, Job job) throws NoSuchMethodException {
    Method method = Bean.class.getMethod("execute");
    XxlJobExecutor.registryJobHandler(
        name, new MethodJobHandler(new Bean(job), method, null, null));
  }

  static void keepLogsIn(XxlJobExecutor executor, String folder)
      throws ReflectiveOperationException {
    executor.setLogPath(folder);
    // This release keeps failed callbacks under /data/applogs whatever its log path is, where the
    // executors of other tests would find and send them.
    Field callbacks = XxlJobFileAppender.class.getDeclaredField("callbackLogPath");
    callbacks.setAccessible(true);
    callbacks.set(null, Path.of(folder, "callbacks").toString());
  }

  static void log(String line) {
    XxlJobHelper.log("{}", line);
  }

  static String shard() {
    return XxlJobHelper.getShardIndex() + "/" + XxlJobHelper.getShardTotal();
  }
}
