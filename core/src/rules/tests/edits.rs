//! Tests of schedule edits whose exact results the randomized tests do not check.

use jiff::civil::date;

use super::polling::App;
use super::*;
use crate::schedule::calendar::Calendar;

const HOURLY: &str = "0 * * * *";
const ALL: &str = r#"{"misfire": "all"}"#;

#[test]
fn an_edit_that_keeps_the_fire_times_keeps_the_missed_ones() {
    for cron in [EVERY_FIVE, "@every 5m"] {
        let mut app = App::new(cron, Some("12:05:00"), ALL);
        app.set_status(status::PAUSED);
        app.run_until("12:17:00");
        app.set_options(r#"{"misfire": "all", "description": "new"}"#);
        app.edit(|task| task.time_zone_id = Some("UTC".into()));
        app.set_status(status::WAITING);
        assert_eq!(app.ran(), "12:05 12:10 12:15");
    }
}

#[test]
fn a_new_cron_applies_from_the_edit_even_during_a_pause_or_a_long_round() {
    let mut app = App::new(HOURLY, None, ALL);
    app.set_status(status::PAUSED);
    app.run_until("13:12:00");
    app.set_cron(EVERY_FIVE);
    app.run_until("13:22:00");
    app.set_status(status::WAITING);
    assert_eq!(app.ran(), "13:15 13:20");

    let mut app = App::new(HOURLY, None, ALL);
    app.takes = Duration::from_secs(3600);
    app.run_until("13:12:00");
    app.set_cron(EVERY_FIVE);
    app.run_until("13:22:00");
    app.takes = Duration::ZERO;
    app.poll();
    assert_eq!(app.ran(), "13:00 13:15 13:20");
}

#[test]
fn a_fire_time_in_both_the_old_and_new_cron_survives_an_edit() {
    let mut app = App::new(HOURLY, None, "");
    app.table.at.now = time("13:00:00.010");
    app.set_cron(EVERY_FIVE);
    assert_eq!(app.ran(), "13:00");
}

#[test]
fn a_new_interval_counts_from_the_last_round() {
    for (old, new, due) in [
        ("@every 1h", "@every 2h", "14:00:00"),
        ("@every 1h", "@every 7m", "12:14:00"),
        ("@delay 1h", "@delay 30m", "12:30:00"),
    ] {
        let mut app = App::new(old, None, "");
        app.run_until("12:10:00");
        app.set_cron(new);
        assert_eq!(app.table.row(), (status::WAITING, 1, Some(due)));
    }
}

#[test]
fn a_row_without_a_plan_keeps_its_time_after_a_cron_edit_only_if_a_user_set_it() {
    for (next, after_an_edit) in
        [("13:00:00", "12:05:00"), ("15:00:00", "15:00:00"), ("12:31:00", "12:31:00")]
    {
        let mut app = App::new(HOURLY, Some(next), "");
        assert_eq!(app.table.row().2, Some(next));
        app.set_cron(EVERY_FIVE);
        assert_eq!(app.table.row().2, Some(after_an_edit));
    }
}

#[test]
fn a_task_that_was_ended_manually_stays_done() {
    let mut app = App::new(HOURLY, None, "");
    app.set_status(status::DONE);
    app.set_cron(EVERY_FIVE);
    app.set_cron("never");
    assert_eq!(app.table.row().0, status::DONE);
}

#[test]
fn an_unreadable_cron_is_invalid_again_as_soon_as_it_is_resumed() {
    let mut app = App::new(HOURLY, None, "");
    app.set_status(status::PAUSED);
    app.set_cron("0 0 25 * * ?");
    assert_eq!(app.table.row().0, status::PAUSED);
    for _ in 0..2 {
        app.set_status(status::WAITING);
        assert_eq!(app.table.row().0, status::INVALID);
    }
}

#[test]
fn a_one_shot_task_follows_its_first_trigger_time() {
    let mut app = App::unpolled(Table::new("", None, ""));
    for first in ["15:00:00", "13:00:00", "14:00:00"] {
        app.edit(|task| task.first_trigger_time = Some(column(first)));
        assert_eq!(app.table.row(), (status::WAITING, 0, Some(first)));
    }
    app.edit(|task| task.first_trigger_time = None);
    assert_eq!(app.ran(), "12:00");
}

#[test]
fn a_day_off_is_recorded_once_and_can_be_undone() {
    let mut app = App::new(EVERY_FIVE, None, r#"{"calendar": "work"}"#);
    let working = app.calendar.replace(Calendar::new().weekend([]).days_off([date(2030, 6, 1)]));
    app.run_until("12:17:00");
    assert_eq!(app.table.history.len(), 1);
    assert_eq!(next_run(&app.table.task, &app.snapshot()), "2030-06-02T00:00Z".parse().ok());
    app.calendar = working;
    app.run_until("12:22:00");
    assert_eq!(app.ran(), "12:20");
}

#[test]
fn a_one_shot_tasks_next_time_is_never_in_the_past() {
    let mut table = Table::new("", Some("11:00:00"), "");
    assert_eq!(next_run(&table.task, &table.snapshot()), Some(time("12:00:00")));
    table.open();
    assert_eq!(next_run(&table.task, &table.snapshot()), None);
}
