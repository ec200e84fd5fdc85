//! Tests of misfires, end times and other bounds on a schedule.

use super::polling::App;
use super::*;

const UNTIL: &str = r#""until": "2030-06-01 12:10""#;

#[test]
fn a_current_fire_time_runs_after_a_missed_one_is_skipped() {
    let mut app = App::new(EVERY_FIVE, None, r#"{"misfire": "skip"}"#);
    app.table.at.now = time("12:10:05");
    app.poll();
    assert_eq!(app.ran(), "12:10");
    assert!(app.table.history[0].note.as_ref().unwrap().starts_with("skipped 1 missed fire time"));
}

#[test]
fn no_round_starts_after_the_end_time_whatever_delayed_it() {
    let obstacles: [fn(&mut App, bool); 4] = [
        |app, on| app.set_status(if on { status::PAUSED } else { status::WAITING }),
        |app, on| app.is_held = on,
        |app, on| app.has_worker = !on,
        |app, on| app.table.at.now = time(if on { "12:10:20" } else { "12:10:30" }),
    ];
    for (obstacle, policy) in
        obstacles.iter().flat_map(|it| ["once", "skip", "all"].map(|p| (it, p)))
    {
        let mut app = App::new(EVERY_FIVE, None, &format!(r#"{{{UNTIL}, "misfire": "{policy}"}}"#));
        obstacle(&mut app, true);
        app.run_until("12:10:10");
        obstacle(&mut app, false);
        app.poll();
        assert_eq!((app.ran().as_str(), app.table.row().0), ("", status::DONE), "{policy}");
    }
}

#[test]
fn a_fire_time_equal_to_the_end_time_runs_even_if_it_opens_slightly_late() {
    let mut app = App::new("10 12 * * *", None, &format!("{{{UNTIL}}}"));
    app.table.at.now = time("12:10:00.400");
    app.poll();
    assert_eq!(app.ran(), "12:10");
}

#[test]
fn jitter_never_delays_a_start_past_the_end_time() {
    let mut app = App::new("5 12 * * *", None, &format!(r#"{{{UNTIL}, "jitter": "10h"}}"#));
    app.run_until("12:10:00");
    assert_eq!(app.ran(), "12:05");
}

#[test]
fn a_round_that_has_not_started_respects_a_new_bound() {
    let later: fn(&mut TaskRow) = |task| task.first_trigger_time = Some(column("13:00:00"));
    let fewer: fn(&mut TaskRow) = |task| task.options = Some(r#"{"max_rounds": 1}"#.into());
    for (cron, edit, row) in [
        (EVERY_FIVE, later, (status::WAITING, 1, Some("13:00:00"))),
        ("", later, (status::WAITING, 1, Some("13:00:00"))),
        (EVERY_FIVE, fewer, (status::DONE, 1, None)),
    ] {
        let mut table = Table::opened(cron, "");
        table.task.progress.round = 1;
        edit(&mut table.task);
        assert!(!table.may_start());
        let mut app = App::unpolled(table);
        app.poll();
        assert_eq!((app.ran().as_str(), app.table.row()), ("", row));
    }
}

#[test]
fn a_round_that_has_started_is_retried_after_the_end() {
    let mut table = Table::opened(EVERY_FIVE, &format!("{{{UNTIL}}}"));
    table.fail();
    table.at.now = time("12:11:00");
    assert!(table.may_start());
}
