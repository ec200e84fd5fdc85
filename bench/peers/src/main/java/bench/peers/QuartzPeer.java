package bench.peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.time.Instant;
import java.util.List;
import javax.sql.DataSource;
import org.quartz.Job;
import org.quartz.JobBuilder;
import org.quartz.JobDataMap;
import org.quartz.JobExecutionContext;
import org.quartz.Scheduler;
import org.quartz.SchedulerException;
import org.quartz.impl.StdSchedulerFactory;

/**
 * Clustered Quartz with its JDBC job store, which keeps no history. quartz.properties and
 * quartz-indexes.sql explain its settings.
 *
 * <p>It completes a trigger after the job returns, so it is at least once.
 */
public final class QuartzPeer implements Peer {
  private static final String INSERT_TRIGGER =
      """
      INSERT INTO QRTZ_TRIGGERS (SCHED_NAME, TRIGGER_NAME, TRIGGER_GROUP, JOB_NAME, JOB_GROUP,
        NEXT_FIRE_TIME, PREV_FIRE_TIME, PRIORITY, TRIGGER_STATE, TRIGGER_TYPE, START_TIME,
        END_TIME, MISFIRE_INSTR, JOB_DATA)
      VALUES ('bench', ?, 'DEFAULT', 'sample', 'DEFAULT', ?, -1, 5, 'WAITING', 'SIMPLE', ?, 0, 0, ?)
      """;
  private static final String INSERT_SCHEDULE =
      """
      INSERT INTO QRTZ_SIMPLE_TRIGGERS (SCHED_NAME, TRIGGER_NAME, TRIGGER_GROUP, REPEAT_COUNT,
        REPEAT_INTERVAL, TIMES_TRIGGERED)
      VALUES ('bench', ?, 'DEFAULT', 0, 0, 0)
      """;

  private static Handler handler;

  private final DataSource pool;

  /** The job of every trigger. */
  public static final class HandlerJob implements Job {
    @Override
    public void execute(JobExecutionContext context) {
      JobDataMap data = context.getTrigger().getJobDataMap();
      Instant due = Instant.ofEpochMilli(data.getLongValue("due"));
      handler.run(new Task(data.getLongValue("id"), due));
    }
  }

  QuartzPeer(DataSource pool) {
    this.pool = pool;
  }

  private static Scheduler scheduler() throws SchedulerException {
    System.setProperty("org.quartz.dataSource.bench.URL", Database.URL);
    return StdSchedulerFactory.getDefaultScheduler();
  }

  @Override
  public void createTables() throws SchedulerException {
    Database.runScript(pool, "org/quartz/impl/jdbcjobstore/tables_mysql_innodb.sql");
    Database.runScript(pool, "quartz-indexes.sql");
    // One durable job for all triggers leaves no job row to delete after each run.
    // Recovery runs a task again if its node dies, as the other products do.
    JobBuilder job = JobBuilder.newJob(HandlerJob.class).storeDurably().requestRecovery();
    scheduler().addJob(job.withIdentity("sample").build(), true);
  }

  // Inserts the same rows as scheduleJob, which would send several statements for each trigger.
  @Override
  public void save(List<Task> tasks) throws SQLException {
    try (Connection connection = pool.getConnection();
        PreparedStatement triggers = connection.prepareStatement(INSERT_TRIGGER);
        PreparedStatement schedules = connection.prepareStatement(INSERT_SCHEDULE)) {
      connection.setAutoCommit(false);
      for (Task task : tasks) {
        long due = task.due().toEpochMilli();
        triggers.setString(1, Long.toString(task.id()));
        triggers.setLong(2, due);
        triggers.setLong(3, due);
        triggers.setBytes(4, ("due=" + due + "\nid=" + task.id() + "\n").getBytes(UTF_8));
        triggers.addBatch();
        schedules.setString(1, Long.toString(task.id()));
        schedules.addBatch();
      }
      triggers.executeBatch();
      schedules.executeBatch();
      connection.commit();
    }
  }

  @Override
  public void start(Handler handler) throws SchedulerException {
    QuartzPeer.handler = handler;
    scheduler().start();
  }
}
