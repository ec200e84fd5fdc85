package quartztables;

import java.util.concurrent.Semaphore;
import org.quartz.DisallowConcurrentExecution;
import org.quartz.Job;
import org.quartz.JobExecutionContext;
import org.quartz.PersistJobDataAfterExecution;

/** The jobs' classes. */
public final class Jobs {
  private Jobs() {}

  /** Does nothing. */
  public static final class Report implements Job {
    @Override
    public void execute(JobExecutionContext context) {}
  }

  /** Never ends, so that its job's other triggers are blocked. */
  @DisallowConcurrentExecution
  @PersistJobDataAfterExecution
  public static final class Settle implements Job {
    @Override
    public void execute(JobExecutionContext context) {
      new Semaphore(0).acquireUninterruptibly();
    }
  }

  /** Cannot be created, so that its trigger ends up in ERROR. */
  public static final class Broken implements Job {
    private Broken() {}

    @Override
    public void execute(JobExecutionContext context) {}
  }
}
