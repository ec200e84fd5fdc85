package bench.peers;

import bench.Samples;
import java.time.Instant;
import java.util.List;
import javax.sql.DataSource;
import org.jobrunr.configuration.JobRunr;
import org.jobrunr.jobs.Job;
import org.jobrunr.jobs.JobDetails;
import org.jobrunr.jobs.JobParameter;
import org.jobrunr.jobs.mappers.JobMapper;
import org.jobrunr.jobs.states.ScheduledState;
import org.jobrunr.server.BackgroundJobServerConfiguration;
import org.jobrunr.storage.StorageProvider;
import org.jobrunr.storage.sql.common.SqlStorageProviderFactory;
import org.jobrunr.utils.mapper.jackson.JacksonJsonMapper;

/**
 * The free edition of JobRunr, which keeps each job's row as its history.
 *
 * <p>It saves a job's success after the handler returns, so it is at least once. It enqueues the
 * jobs that are due before its next poll, and idle workers also wait for a poll, so a job starts up
 * to one poll interval early or late. Real-time scheduling is in the paid edition.
 */
public final class JobRunrPeer implements Peer {
  private static Handler handler;

  private final StorageProvider storage;

  JobRunrPeer(DataSource pool) {
    storage = SqlStorageProviderFactory.using(pool);
    storage.setJobMapper(new JobMapper(new JacksonJsonMapper()));
  }

  /** JobRunr calls this by its name. */
  public static void run(long id, long dueMicros) {
    handler.run(new Task(id, Samples.instant(dueMicros)));
  }

  @Override
  public void createTables() {
    // The storage provider has created them.
  }

  @Override
  public void save(List<Task> tasks) {
    storage.save(tasks.stream().map(JobRunrPeer::job).toList());
  }

  private static Job job(Task task) {
    List<JobParameter> parameters =
        List.of(
            new JobParameter(long.class, task.id()),
            new JobParameter(long.class, Samples.micros(task.due())));
    JobDetails details = new JobDetails(JobRunrPeer.class.getName(), null, "run", parameters);
    // A backlog is saved as enqueued, which spares JobRunr an update of each job. It would
    // otherwise spend a short trial on enqueuing jobs that it has no time to run.
    boolean isDue = task.due().isBefore(Instant.now());
    return isDue ? new Job(details) : new Job(details, new ScheduledState(task.due()));
  }

  @Override
  public void start(Handler handler) {
    JobRunrPeer.handler = handler;
    BackgroundJobServerConfiguration server =
        BackgroundJobServerConfiguration.usingStandardBackgroundJobServerConfiguration()
            // The least that it allows. With a backlog, free workers fetch more without waiting.
            .andPollIntervalInSeconds(5)
            // It claims as many jobs at once as it has free workers.
            .andWorkerCount(200);
    JobRunr.configure()
        .useJsonMapper(new JacksonJsonMapper())
        .useStorageProvider(storage)
        .useBackgroundJobServer(server)
        .initialize();
  }
}
