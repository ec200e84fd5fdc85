import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.Writer;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.Statement;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import org.quartz.Job;
import org.quartz.JobBuilder;
import org.quartz.JobDataMap;
import org.quartz.JobExecutionContext;
import org.quartz.JobExecutionException;
import org.quartz.Scheduler;
import org.quartz.core.QuartzScheduler;
import org.quartz.impl.StdSchedulerFactory;

/** The Quartz peer of the benchmark. bench/harness/peers.py describes its commands. */
public final class QuartzPeer {
  private static final String SCHEMA = "/org/quartz/impl/jdbcjobstore/tables_mysql_innodb.sql";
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

  private static Writer samples;

  public static final class Sample implements Job {
    @Override
    public void execute(JobExecutionContext context) throws JobExecutionException {
      Instant started = Instant.now();
      JobDataMap data = context.getTrigger().getJobDataMap();
      long startedMicros = ChronoUnit.MICROS.between(Instant.EPOCH, started);
      try {
        samples.write(data.get("id") + " " + data.get("due") + " " + startedMicros + "\n");
      } catch (IOException error) {
        throw new JobExecutionException(error);
      }
    }
  }

  private static String jdbcUrl() {
    URI url = URI.create(System.getenv("BENCH_DATABASE_URL"));
    return "jdbc:mariadb://"
        + url.getHost()
        + ":"
        + url.getPort()
        + url.getPath()
        + "?user="
        + url.getUserInfo().replaceFirst(":", "&password=")
        // MySQL 8 needs its public key to take a password without TLS.
        + "&allowPublicKeyRetrieval=true";
  }

  private static Scheduler scheduler() throws Exception {
    // The driver then caches prepared statements, so the server parses each only once.
    System.setProperty("org.quartz.dataSource.bench.URL", jdbcUrl() + "&useServerPrepStmts=true");
    return StdSchedulerFactory.getDefaultScheduler();
  }

  private static void runScript(String resource) throws Exception {
    try (InputStream script = QuartzPeer.class.getResourceAsStream(resource);
        Connection connection = DriverManager.getConnection(jdbcUrl());
        Statement statement = connection.createStatement()) {
      for (String sql : new String(script.readAllBytes(), UTF_8).split(";")) {
        if (!sql.isBlank()) {
          statement.execute(sql);
        }
      }
    }
  }

  private static void prepare() throws Exception {
    runScript(SCHEMA);
    runScript("/indexes.sql");
    addJob();
  }

  private static void addJob() throws Exception {
    // One durable job for all triggers leaves no job row to delete after each run.
    // Recovery runs a task again if its node dies, as the other products do.
    JobBuilder job = JobBuilder.newJob(Sample.class).storeDurably().requestRecovery();
    Scheduler scheduler = scheduler();
    scheduler.addJob(job.withIdentity("sample").build(), true);
    scheduler.shutdown();
  }

  // Inserts the same rows as scheduleJob, which would send several statements for each trigger.
  private static void load(int count, long firstDueMicros, long spacingMicros) throws Exception {
    try (Connection connection =
            DriverManager.getConnection(jdbcUrl() + "&rewriteBatchedStatements=true");
        PreparedStatement triggers = connection.prepareStatement(INSERT_TRIGGER);
        PreparedStatement schedules = connection.prepareStatement(INSERT_SCHEDULE)) {
      connection.setAutoCommit(false);
      for (int id = 0; id < count; id++) {
        long dueMicros = firstDueMicros + id * spacingMicros;
        triggers.setString(1, Integer.toString(id));
        triggers.setLong(2, dueMicros / 1000);
        triggers.setLong(3, dueMicros / 1000);
        triggers.setBytes(4, ("due=" + dueMicros + "\nid=" + id + "\n").getBytes(UTF_8));
        triggers.addBatch();
        schedules.setString(1, Integer.toString(id));
        schedules.addBatch();
        if (id % 2000 == 1999 || id == count - 1) {
          triggers.executeBatch();
          schedules.executeBatch();
          connection.commit();
        }
      }
    }
  }

  private static void work() throws Exception {
    String name = Long.toString(ProcessHandle.current().pid());
    samples = Files.newBufferedWriter(Path.of(System.getenv("BENCH_SAMPLES"), name));
    scheduler().start();
    System.out.println("ready");
    while (true) {
      Thread.sleep(50);
      samples.flush();
    }
  }

  private static String version() {
    return String.join(
        ".",
        QuartzScheduler.getVersionMajor(),
        QuartzScheduler.getVersionMinor(),
        QuartzScheduler.getVersionIteration());
  }

  public static void main(String[] arguments) {
    try {
      switch (arguments.length == 0 ? "" : arguments[0]) {
        case "version" -> System.out.println("Quartz " + version());
        case "prepare" -> prepare();
        case "load" ->
            load(
                Integer.parseInt(arguments[1]),
                Long.parseLong(arguments[2]),
                Long.parseLong(arguments[3]));
        case "work" -> work();
        default ->
            throw new IllegalArgumentException(
                "expected prepare, load COUNT FIRST_DUE_MICROS SPACING_MICROS or work");
      }
    } catch (Exception error) {
      error.printStackTrace();
      // Quartz's threads would keep the process alive.
      System.exit(1);
    }
  }
}
