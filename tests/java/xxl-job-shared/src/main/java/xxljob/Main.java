package xxljob;

import com.xxl.job.core.executor.XxlJobExecutor;
import java.util.concurrent.CountDownLatch;

/** An executor built on xxl-job-core, which knows nothing of Taskbell. */
public final class Main {
  private Main() {}

  /** Takes the admins' URLs, the address to register, the port and the folder for logs. */
  public static void main(String[] args) throws Exception {
    XxlJobExecutor executor = new XxlJobExecutor();
    executor.setAppname("Job");
    executor.setAccessToken(System.getenv("XXL_JOB_ACCESS_TOKEN"));
    executor.setAdminAddresses(args[0]);
    executor.setAddress(args[1]);
    // The library has no setting for the interface that it listens on. This one only keeps it from
    // looking up the host's address.
    executor.setIp("127.0.0.1");
    executor.setPort(Integer.parseInt(args[2]));
    Release.keepLogsIn(executor, args[3]);

    Release.register("wait", Jobs::waitForGates);
    Release.register("resist", Jobs::resistInterrupts);
    Release.register("fail", Jobs::fail);
    Release.register("resend", Jobs::resendCallbacks);
    executor.start();
    // Spring does the same when it closes its context.
    Runtime.getRuntime().addShutdownHook(new Thread(executor::destroy));
    new CountDownLatch(1).await();
  }
}
