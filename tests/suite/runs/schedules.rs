//! Intervals, ends, jitter and calendars, mostly on the test kit's simulated clock.

mod calendars;
mod edits;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::date;
use serde_json::json;
use taskbell::testing::{Attempt, Simulation};
use taskbell::{Calendar, Context, Draft, Ended, HandlerOptions, Outcome, Schedule, Stop, Worker};

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, ids};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

/// On its first attempt, snoozes for as many seconds as its data says. This makes a round take
/// simulated time.
async fn job(_: Arc<()>, cx: Context) -> Outcome {
    match cx.data_json().parse() {
        Ok(seconds) if cx.attempt() == 1 => Err(Stop::Snooze(Duration::from_secs(seconds))),
        _ => Ok(()),
    }
}

/// Starts a simulation on Friday 27 September 2030, at 00:00 UTC.
async fn simulation() -> Simulation {
    let mut sim = Simulation::starting_at("2030-09-27T00:00:00Z".parse().unwrap()).await.unwrap();
    let worker = Worker::builder(sim.client(), Arc::new(()));
    sim.start(worker.handle_raw("job", HandlerOptions::new(), job).build().unwrap()).await.unwrap();
    sim
}

fn draft(sim: &Simulation, id: &str, takes: Option<u32>, schedule: Schedule) -> Draft {
    sim.client().schedule_raw("job", takes, schedule).id(id)
}

fn planned(attempts: &[Attempt], id: &str, format: &str) -> Vec<String> {
    let done =
        attempts.iter().filter(|attempt| attempt.task == id && attempt.ended == Ended::Succeeded);
    done.map(|attempt| attempt.scheduled_at.unwrap().strftime(format).to_string()).collect()
}

#[tokio::test]
async fn an_interval_counts_from_the_plan_and_a_delay_from_the_end() {
    let mut sim = simulation().await;
    let period = Duration::from_secs(90);
    draft(&sim, "every", Some(20), Schedule::every(period)).save().await.unwrap();
    draft(&sim, "delay", Some(20), Schedule::fixed_delay(period)).save().await.unwrap();
    let from_ten = Schedule::every(period).not_before(sim.now() + Duration::from_secs(10));
    draft(&sim, "offset", None, from_ten).save().await.unwrap();
    let attempts = sim.advance(5 * MINUTE).await.unwrap();
    assert_eq!(planned(&attempts, "every", "%M:%S"), ["00:00", "01:30", "03:00", "04:30"]);
    assert_eq!(planned(&attempts, "delay", "%M:%S"), ["00:00", "01:50", "03:40"]);
    assert_eq!(planned(&attempts, "offset", "%M:%S"), ["00:10", "01:40", "03:10", "04:40"]);
}

#[tokio::test]
async fn a_task_ends_at_its_end_time_or_count() {
    let mut sim = simulation().await;
    let minutely = || Schedule::cron("* * * * *", "UTC").unwrap();
    draft(&sim, "until", None, minutely()).until(sim.now() + 2 * MINUTE).save().await.unwrap();
    draft(&sim, "count", None, minutely()).max_rounds(3).save().await.unwrap();
    let attempts = sim.advance(365 * DAY).await.unwrap();
    assert_eq!(planned(&attempts, "until", "%M"), ["01", "02"]);
    assert_eq!(planned(&attempts, "count", "%M"), ["01", "02", "03"]);
    let error = draft(&sim, "once", None, Schedule::now()).max_rounds(2).save().await.unwrap_err();
    assert_eq!(error.to_string(), "options: max_rounds: needs a cronString");
}

#[tokio::test]
async fn jitter_spreads_starts_and_keeps_the_planned_time() {
    let mut sim = simulation().await;
    for id in ids("t", 8) {
        let hourly = Schedule::cron("@hourly", "UTC").unwrap();
        draft(&sim, &id, None, hourly).jitter(MINUTE).save().await.unwrap();
    }
    let hour = sim.now() + 60 * MINUTE;
    let attempts = sim.advance(70 * MINUTE).await.unwrap();
    let mut starts: Vec<_> = attempts.iter().map(|attempt| attempt.ran_at).collect();
    starts.dedup();
    assert_eq!(starts.len(), 8);
    assert!(attempts.iter().all(|attempt| attempt.scheduled_at == Some(hour)
        && (hour..hour + MINUTE).contains(&attempt.ran_at)));
}

#[tokio::test]
async fn a_calendar_skips_days_off_in_the_tasks_zone_and_keeps_make_up_days() {
    let mut sim = simulation().await;
    let operator = sim.client().operator("tester");
    let holidays = Calendar::new().days_off((1..=3).map(|day| date(2030, 10, day)));
    operator.set_calendar("CN", Some(holidays.clone())).await.unwrap();
    let nightly = || Schedule::cron("0 3 * * *", "Asia/Shanghai").unwrap();
    draft(&sim, "a", None, nightly()).calendar("cn").save().await.unwrap();
    draft(&sim, "typo", None, nightly()).calendar("nc").save().await.unwrap();

    // On Saturday, Sunday is declared a working day.
    let mut attempts = sim.advance(DAY).await.unwrap();
    let corrected = holidays.working_days([date(2030, 9, 29)]);
    operator.set_calendar("cn", Some(corrected.clone())).await.unwrap();
    attempts.extend(sim.advance(7 * DAY).await.unwrap());
    // 19:00 UTC is the next day in Shanghai.
    assert_eq!(planned(&attempts, "a", "%m-%d %H"), ["09-28 19", "09-29 19", "10-03 19"]);
    let message =
        |id| attempts.iter().find(|attempt| attempt.task == id).unwrap().message.clone().unwrap();
    assert_eq!(message("a"), "2030-09-28 is a day off in the calendar `cn`");
    assert_eq!(message("typo"), "options: calendar: `nc` is not defined");
    assert!(
        operator.set_calendar("cn", Some(corrected.days_off([date(2030, 9, 29)]))).await.is_err()
    );
}

#[tokio::test]
async fn after_an_outage_the_latest_working_day_runs() {
    let mut sim = simulation().await;
    sim.client().operator("tester").set_calendar("week", Some(Calendar::new())).await.unwrap();
    let daily = Schedule::cron("0 9 * * *", "UTC").unwrap().not_before(sim.now() + 6 * DAY);
    draft(&sim, "a", None, daily).calendar("week").save().await.unwrap();
    sim.client().pause("a").await.unwrap();
    sim.advance(10 * DAY - MINUTE).await.unwrap();
    sim.client().resume("a").await.unwrap();
    assert_eq!(planned(&sim.run_due().await.unwrap(), "a", "%a"), ["Fri"]);
}

#[tokio::test]
async fn a_fire_time_that_no_worker_takes_misfires() {
    let mut sim = Simulation::starting_at(Timestamp::UNIX_EPOCH + DAY).await.unwrap();
    for (id, policy) in [("once", taskbell::Misfire::Once), ("skip", taskbell::Misfire::Skip)] {
        draft(&sim, id, None, Schedule::cron("0 * * * *", "UTC").unwrap())
            .misfire(policy)
            .save()
            .await
            .unwrap();
    }
    sim.advance(150 * MINUTE).await.unwrap();
    let worker = Worker::builder(sim.client(), Arc::new(()));
    sim.start(worker.handle_raw("job", HandlerOptions::new(), job).build().unwrap()).await.unwrap();
    let attempts = sim.advance(60 * MINUTE).await.unwrap();
    assert_eq!(planned(&attempts, "once", "%H"), ["02", "03"]);
    assert_eq!(planned(&attempts, "skip", "%H"), ["03"]);
}

/// Runs two daily parents, a child and a grandchild. One parent fails on the first day. Returns the
/// child's fire times.
async fn days_after_a_failure(failing: &'static str, rerun: bool) -> Vec<String> {
    let mut sim = Simulation::starting_at("2030-09-01T00:00:00Z".parse().unwrap()).await.unwrap();
    let job = move |_, cx: Context| async move {
        let fails = cx.task_id() == failing && cx.round() == 0;
        if fails { Err(Stop::give_up("no")) } else { Ok(()) }
    };
    let worker = Worker::builder(sim.client(), Arc::new(()));
    sim.start(worker.handle_raw("job", HandlerOptions::new(), job).build().unwrap()).await.unwrap();
    for (id, cron) in [("early", "0 1 * * *"), ("late", "0 2 * * *"), ("other", "30 1 * * *")] {
        draft(&sim, id, None, Schedule::cron(cron, "UTC").unwrap()).save().await.unwrap();
    }
    for (id, parents) in [("child", ["early", "late"]), ("grandchild", ["child", "other"])] {
        draft(&sim, id, None, Schedule::now()).after_tasks(parents).save().await.unwrap();
    }
    let mut attempts = sim.advance(DAY / 2).await.unwrap();
    if rerun {
        sim.client().operator("tester").rerun(failing, 0).await.unwrap();
    }
    attempts.extend(sim.advance(2 * DAY).await.unwrap());
    assert_eq!(planned(&attempts, "child", "%d %R"), planned(&attempts, "grandchild", "%d %R"));
    planned(&attempts, "child", "%d %R")
}

#[tokio::test]
async fn a_failed_parent_does_not_misalign_later_days() {
    for failing in ["early", "late"] {
        assert_eq!(days_after_a_failure(failing, false).await, ["02 01:00", "03 01:00"]);
        assert_eq!(days_after_a_failure(failing, true).await, ["01 01:00", "02 01:00", "03 01:00"]);
    }
}

on_each_engine!(rows_written_by_sql_have_the_same_schedules);

async fn rows_written_by_sql_have_the_same_schedules(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.operator().await.set_calendar("always", Some(Calendar::new().weekend([]))).await.unwrap();
    let options = json!({"max_rounds": 3, "jitter": "50ms", "calendar": "Always"});
    rig.add("every", json!({}), json!({"cronString": "@every 200ms", "options": options})).await;
    let row = json!({"cronString": "@delay 200ms", "options": {"max_rounds": 2}});
    rig.add("delay", json!({"do": [{"sleep": 100}]}), row).await;
    let options = json!({"until": "2020-01-03", "misfire": "all"});
    let row = json!({"cronString": "@daily", "nextTriggerTime": "2020-01-01 00:00:00", "options": options});
    rig.add("until", json!({}), row).await;
    rig.until(
        "SELECT id, status, round FROM Task ORDER BY id",
        &["delay|3|2", "every|3|3", "until|3|0"],
    )
    .await;

    let gap = |id| {
        rig.starts(id)[1].scheduled_at.duration_since(rig.starts(id)[0].scheduled_at).as_millis()
    };
    assert!(gap("every") == 200 && gap("delay") >= 300);
}
