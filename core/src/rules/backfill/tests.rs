//! Tests of which rounds a backfill runs.

use jiff::tz::Offset;

use super::*;
use crate::name::Name;
use crate::rules::Overdue;
use crate::schedule::calendar::Calendar;
use crate::time::Moment;

fn task(cron: &str, zone: &str) -> TaskRow {
    let cron_string = Some(cron.into());
    let time_zone_id = Some(zone.into());
    TaskRow { task_type: "job".into(), cron_string, time_zone_id, ..TaskRow::default() }
}

fn on_weekdays(task: TaskRow) -> TaskRow {
    TaskRow { options: Some(r#"{"calendar": "work"}"#.into()), ..task }
}

fn snapshot() -> Snapshot {
    let now = "2025-06-02T04:00Z".parse().unwrap();
    let mut snapshot = Snapshot::at(Moment { now, column_zone: Offset::UTC });
    snapshot.calendars.insert(Name::fold("work"), Some(Calendar::new()));
    snapshot
}

fn request_backfill(
    task: &TaskRow,
    ends: [&str; 2],
    pending: &[Request],
) -> Result<Vec<Request>, Invalid> {
    let range = Range { from: ends[0].into(), until: Some(ends[1].into()) };
    Request::backfill(task, &range, pending, &[], &snapshot())
}

fn plan(task: &TaskRow, ends: [&str; 2], pending: &[Request]) -> BackfillPlan {
    BackfillPlan::of(task, &request_backfill(task, ends, pending).unwrap(), &snapshot()).unwrap()
}

#[test]
fn a_date_covers_the_whole_day_in_the_tasks_zone() {
    let nightly = task("30 23 * * *", "America/New_York");
    assert_eq!(
        plan(&nightly, ["2024-03-01", "2024-03-03"], &[]).sentence().to_string(),
        "3 rounds, from 2024-03-01 23:30:00 -05:00 to 2024-03-03 23:30:00 -05:00."
    );
    let hourly = task("@hourly", "America/New_York");
    for (ends, rounds) in [
        (["2024-03-01", "2024/3/1"], 24),
        (["1 Mar 2024", "March 3, 2024"], 72),
        (["2024-03-10", "2024-03-10"], 23),
        (["2024-11-03", "2024-11-03"], 25),
        (["2024-03-01 12:00", "2024-03-01"], 12),
        (["2024-03-01", "2024-03-02 00:00"], 25),
        // The current time is midnight in New York.
        (["2025-06-01", "2025-06-02"], 25),
    ] {
        assert_eq!(plan(&hourly, ends, &[]).rounds, rounds, "{ends:?}");
    }
    for (ends, field) in [
        (["2025-06-01", "2025-06-03"], "until"),
        (["2024-03-02", "2024-03-01"], "from"),
        (["24-03-01", "2024-03-01"], "from"),
        (["2024-03-01", "03/02/24"], "until"),
    ] {
        assert_eq!(request_backfill(&hourly, ends, &[]).unwrap_err().column, field, "{ends:?}");
    }
}

#[test]
fn the_count_matches_iterating_over_the_fire_times() {
    let crons = ["*/20 */15 * * * ?", "0 30 2 * * ?", "0 */10 0-2,23 * * ?", "@every 47m"];
    for (zone, ends) in [
        ("Europe/Berlin", ["2024-03-28 07:15:30", "2024-04-02 01:15:20"]),
        ("Europe/Berlin", ["2024-10-24", "2024-10-29"]),
        ("Australia/Lord_Howe", ["2024-04-04", "2024-04-09"]),
        ("America/Santiago", ["2024-09-05", "2024-09-10"]),
        ("America/St_Johns", ["2006-10-26", "2006-10-31"]),
    ] {
        let tasks = crons.map(|cron| task(cron, zone));
        for task in tasks.clone().into_iter().chain(tasks.map(on_weekdays)) {
            let [request] = &request_backfill(&task, ends, &[]).unwrap()[..] else { panic!() };
            let recurrence = task.recurrence().unwrap().unwrap();
            let first = request.scheduled_at;
            let is_on_working_day = |fire_time: &Timestamp| {
                let day = task.zone().unwrap().to_datetime(*fire_time).date();
                task.options.is_none() || Calendar::new().is_working_day(day)
            };
            let fire_times = [first].into_iter().chain(recurrence.upcoming(first, first));
            let fire_times: Vec<_> = fire_times
                .take_while(|fire_time| Some(*fire_time) <= request.until)
                .filter(is_on_working_day)
                .collect();
            let BackfillPlan { rounds, first, last, .. } = plan(&task, ends, &[]);
            let expected =
                (fire_times.len() as u64, fire_times.first().copied(), fire_times.last().copied());
            assert_eq!((rounds, first, last), expected, "{task:?} {ends:?}");
        }
    }
}

/// Iterating over these fire times would take hours.
#[test]
fn a_huge_range_is_counted_and_rejected_unless_the_limit_allows_it() {
    for cron in ["* * * * * ?", "@every 1s"] {
        let plan = plan(&task(cron, "Europe/Berlin"), ["2014-01-01", "2023-12-31"], &[]);
        assert_eq!(plan.rounds, 3652 * 86_400);
        let error = plan.check(None).unwrap_err().to_string();
        let facts = "315532800 rounds, from 2014-01-01 00:00:00 +01:00 to 2023-12-31 23:59:59";
        assert!(error.contains(facts), "{error}");
        assert_eq!(plan.check(Some(plan.rounds)), Ok(()));
    }
    assert_eq!(
        plan(&task("@hourly", "UTC"), ["2024-01-01", "2024-12-31"], &[]).check(None),
        Ok(())
    );
}

#[test]
fn fire_times_that_are_being_backfilled_are_not_requested_again() {
    let daily = task("0 9 * * *", "UTC");
    let day = |day: u8| format!("2024-03-{day:02}");
    let mut pending = request_backfill(&daily, [&day(10), &day(20)], &[]).unwrap();
    pending[0].scheduled_at = "2024-03-15T09:00Z".parse().unwrap();
    // The last range is accepted: its fire time has already run, and it is a different request.
    for (from, until, rounds) in [(10, 20, 0), (16, 17, 0), (8, 23, 5), (19, 21, 1), (11, 11, 1)] {
        let plan = plan(&daily, [&day(from), &day(until)], &pending);
        assert_eq!(plan.rounds, rounds, "{from} to {until}");
    }
}

#[test]
fn a_fire_time_that_is_being_rerun_is_not_backfilled() {
    let rerun = Request::new(Origin::Rerun, "2024-03-02T09:00Z".parse().unwrap());
    assert_eq!(plan(&task("0 9 * * *", "UTC"), ["2024-03-01", "2024-03-03"], &[rerun]).rounds, 2);
}

/// The task was paused before its fire time on 28 May. Its latest fire time is on 1 June.
#[test]
fn an_overdue_fire_time_is_run_by_either_the_backfill_or_the_schedule() {
    for (misfire, [from, until], is_running, is_own, rounds, moved_to) in [
        ("once", ["05-27", "06-01"], false, true, 6, Some("06-02")),
        ("once", ["05-31", "06-01"], false, true, 2, Some("06-02")),
        ("once", ["05-28", "05-29"], false, true, 2, Some("05-30")),
        ("once", ["05-29", "05-30"], false, true, 2, None),
        ("once", ["05-20", "05-27"], false, true, 8, None),
        ("once", ["05-27", "06-01"], true, true, 4, None),
        ("once", ["05-27", "06-01"], false, false, 5, None),
        ("skip", ["05-27", "06-01"], false, true, 6, Some("06-02")),
        ("skip", ["05-27", "06-01"], true, true, 5, None),
        ("all", ["05-27", "06-01"], false, true, 1, None),
        ("all", ["05-30", "05-31"], false, true, 0, None),
    ] {
        let mut task = task("0 9 * * *", "UTC");
        task.options = Some(format!(r#"{{"misfire": "{misfire}"}}"#));
        task.progress.status = crate::task::status::PAUSED;
        task.progress.next_trigger_time = Some("2025-05-28 09:00:00.000".into());
        let range = Range { from: format!("2025-{from}"), until: Some(format!("2025-{until}")) };
        let overdue = Overdue::of(&task, &range, is_running, is_own, &snapshot()).unwrap();
        let requests =
            Request::backfill(&task, &range, [], &overdue.left_out, &snapshot()).unwrap();
        let planned = BackfillPlan::of(&task, &requests, &snapshot()).unwrap().rounds;
        assert_eq!(
            (planned, overdue.moved.and_then(|it| it.next_trigger_time)),
            (rounds, moved_to.map(|day| format!("2025-{day} 09:00:00.000"))),
            "{misfire} {range:?} {is_running} {is_own}"
        );
    }
}
