package quartztables;

import static org.quartz.CalendarIntervalScheduleBuilder.calendarIntervalSchedule;
import static org.quartz.CronScheduleBuilder.cronSchedule;
import static org.quartz.DailyTimeIntervalScheduleBuilder.dailyTimeIntervalSchedule;
import static org.quartz.SimpleScheduleBuilder.repeatHourlyForTotalCount;
import static org.quartz.SimpleScheduleBuilder.repeatHourlyForever;
import static org.quartz.SimpleScheduleBuilder.simpleSchedule;

import java.time.Duration;
import java.time.Instant;
import java.time.Year;
import java.util.Date;
import java.util.TimeZone;
import org.quartz.CalendarIntervalScheduleBuilder;
import org.quartz.CronScheduleBuilder;
import org.quartz.Job;
import org.quartz.JobBuilder;
import org.quartz.ScheduleBuilder;
import org.quartz.Scheduler;
import org.quartz.SchedulerException;
import org.quartz.TimeOfDay;
import org.quartz.Trigger;
import org.quartz.Trigger.TriggerState;
import org.quartz.TriggerBuilder;
import org.quartz.TriggerKey;
import org.quartz.impl.calendar.HolidayCalendar;
import org.quartz.impl.matchers.GroupMatcher;
import org.quartz.impl.triggers.SimpleTriggerImpl;

/** The jobs and triggers that the tests expect. */
final class Triggers {
  /** In the future, and shortly before clocks change in Europe and America. */
  private static final Instant START =
      Instant.parse(Year.now().plusYears(2) + "-03-05T09:20:07.250Z");

  private final Scheduler scheduler;
  private final String job;

  /** Quartz stores a trigger with properties of its own as a BLOB. */
  private static final class Custom extends SimpleTriggerImpl {
    private static final long serialVersionUID = 1;

    @Override
    public boolean hasAdditionalProperties() {
      return true;
    }
  }

  private Triggers(Scheduler scheduler, String job, JobBuilder builder) throws SchedulerException {
    this.scheduler = scheduler;
    this.job = job;
    scheduler.addJob(builder.withIdentity(job).storeDurably().build(), false);
  }

  private static JobBuilder of(Class<? extends Job> type) {
    return JobBuilder.newJob(type);
  }

  private static Date after(Duration offset) {
    return Date.from(START.plus(offset));
  }

  private static TriggerBuilder<?> trigger(String name, ScheduleBuilder<?> schedule) {
    TriggerBuilder<Trigger> trigger = TriggerBuilder.newTrigger().withIdentity(name);
    return trigger.startAt(Date.from(START)).withSchedule(schedule);
  }

  private static CronScheduleBuilder cron(String expression, String zone) {
    return cronSchedule(expression).inTimeZone(TimeZone.getTimeZone(zone));
  }

  private static CronScheduleBuilder nightly() {
    return cron("0 0 3 * * ?", "GMT+08:00");
  }

  private static CalendarIntervalScheduleBuilder byCalendar(String zone) {
    return calendarIntervalSchedule().inTimeZone(TimeZone.getTimeZone(zone));
  }

  private void add(TriggerBuilder<?> trigger) throws SchedulerException {
    scheduler.scheduleJob(trigger.forJob(job).build());
  }

  private void add(String name, ScheduleBuilder<?> schedule) throws SchedulerException {
    add(trigger(name, schedule));
  }

  static void addSchedules(Scheduler scheduler) throws SchedulerException {
    JobBuilder job = of(Jobs.Report.class).withDescription("日报").usingJobData("region", "north");
    Triggers report = new Triggers(scheduler, "report", job.usingJobData("to", "ops"));
    report.add(trigger("report", nightly()).usingJobData("to", " 财务😀 é=\\u0041:#\n\t "));
    report.add("prc", cron("0 15 10 L * ?", "PRC").withMisfireHandlingInstructionDoNothing());
    report.add("ctt", cron("0 0 9 ? * 6#3", "CTT").withMisfireHandlingInstructionIgnoreMisfires());
    report.add(trigger("dst", cron("0 0/20 9 ? * 2-6", "America/New_York")).withPriority(10));
    report.add(trigger("lenient", cron("0 0 1 ? * MON/2", "UTC")).withPriority(0));
    Date end = after(Duration.ofHours(3));
    report.add(trigger("cronEnd", cron("7 20 * * * ?", "UTC")).endAt(end));
    report.add(trigger("simpleEnd", repeatHourlyForever()).endAt(end));
    report.add("once", simpleSchedule());
    report.add("fast", simpleSchedule().withIntervalInMilliseconds(250).repeatForever());
    report.add("count", repeatHourlyForTotalCount(4));
    report.add(
        "remaining",
        repeatHourlyForTotalCount(4).withMisfireHandlingInstructionNextWithRemainingCount());
    report.add("hours", byCalendar("Europe/Paris").withIntervalInHours(5));
    report.add("day", byCalendar("Europe/Paris").withIntervalInDays(1));
    report.add("week", byCalendar("Europe/Paris").withIntervalInWeeks(1));
    report.add("days", byCalendar("Asia/Shanghai").withIntervalInDays(3));
    report.add("quarter", byCalendar("Asia/Shanghai").withIntervalInMonths(3));
    report.add("fiveMonths", byCalendar("Asia/Shanghai").withIntervalInMonths(5));
    report.add(
        "office",
        dailyTimeIntervalSchedule()
            .onMondayThroughFriday()
            .startingDailyAt(new TimeOfDay(9, 30))
            .endingDailyAt(new TimeOfDay(17, 0))
            .withIntervalInMinutes(15));
    report.add("sevenMinutes", dailyTimeIntervalSchedule().withIntervalInMinutes(7));

    scheduler.addCalendar("holidays", new HolidayCalendar(), false, false);
    report.add(trigger("workdays", nightly()).modifiedByCalendar("holidays"));
    Custom custom = new Custom();
    custom.setKey(new TriggerKey("custom"));
    custom.setJobName("report");
    custom.setStartTime(Date.from(START));
    scheduler.scheduleJob(custom);
    new Triggers(scheduler, "manual", of(Jobs.Report.class));
  }

  /** Starts the scheduler, and returns when its triggers have reached their states. */
  static void addStates(Scheduler scheduler) throws SchedulerException, InterruptedException {
    Triggers mail = new Triggers(scheduler, "mail", of(Jobs.Report.class));
    mail.add("paused", nightly());
    scheduler.pauseTrigger(new TriggerKey("paused"));
    scheduler.pauseTriggers(GroupMatcher.groupEquals("eu"));
    mail.add(trigger("inGroup", nightly()).withIdentity("inGroup", "eu"));
    mail.add(trigger("resumed", nightly()).withIdentity("resumed", "eu"));
    mail.add(trigger("overdue", simpleSchedule()).withIdentity("overdue", "eu").startNow());
    scheduler.resumeTrigger(new TriggerKey("resumed", "eu"));
    mail.add(
        trigger(
                "begun",
                repeatHourlyForTotalCount(5).withMisfireHandlingInstructionIgnoreMisfires())
            .startAt(Date.from(Instant.now().minus(Duration.ofMinutes(90)))));

    Triggers settle = new Triggers(scheduler, "settle", of(Jobs.Settle.class).requestRecovery());
    settle.add("blocked", nightly());
    settle.add("pausedBlocked", nightly());
    scheduler.pauseTrigger(new TriggerKey("pausedBlocked"));
    settle.add(trigger("running", simpleSchedule()).startNow());
    new Triggers(scheduler, "broken", of(Jobs.Broken.class))
        .add(trigger("broken", repeatHourlyForever()).startNow());

    scheduler.start();
    while (scheduler.getTriggerState(new TriggerKey("blocked")) != TriggerState.BLOCKED
        || scheduler.getTriggerState(new TriggerKey("broken")) != TriggerState.ERROR
        || scheduler.getTrigger(new TriggerKey("begun")).getNextFireTime().before(new Date())) {
      Thread.sleep(20);
    }
  }

  static void addSerialized(Scheduler scheduler) throws SchedulerException {
    Triggers empty = new Triggers(scheduler, "empty", of(Jobs.Report.class));
    empty.add("empty", nightly());
    empty.add(trigger("order", simpleSchedule()).usingJobData("order", 7L));
    new Triggers(scheduler, "full", of(Jobs.Report.class).usingJobData("token", "hunter2"))
        .add("full", nightly());
  }
}
