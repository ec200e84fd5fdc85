//! Tests of the statistics.

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_900_000_800 + second).unwrap()
}

/// An attempt that was scheduled for second 0, started at 2 and ended at 5.
fn attempt(task: &str, round: &str, outcome: Outcome) -> Attempt {
    Attempt {
        task_id: task.into(),
        task_type: "job".into(),
        round_id: round.into(),
        origin: Some(Origin::Schedule),
        phase: None,
        shard: 0,
        number: 1,
        outcome,
        error: Some(format!("{task} broke")),
        retry_at: None,
        scheduled_at: Some(at(0)),
        started_at: Some(at(2)),
        ended_at: at(5),
    }
}

#[test]
fn lateness_counts_only_first_scheduled_attempts_and_a_retry_does_not_end_a_run() {
    let mut stat = Stat::default();
    for attempt in [
        Attempt { retry_at: Some(at(200)), ..attempt("a", "1", Outcome::Failed) },
        Attempt { number: 2, started_at: Some(at(4)), ..attempt("a", "1", Outcome::Succeeded) },
        Attempt { origin: Some(Origin::Backfill), ..attempt("b", "2", Outcome::Succeeded) },
        Attempt { phase: Some(Phase::After), ..attempt("c", "3", Outcome::TimedOut) },
        Attempt { started_at: None, ..attempt("d", "4", Outcome::Cancelled) },
    ] {
        stat.merge(&Stat::of(&attempt));
    }
    assert_eq!((stat.ended(), stat.failed, stat.failed_attempts), (3, 1, 2));
    assert_eq!((stat.success_rate(), stat.lateness.count()), (Some(2.0 / 3.0), 1));
    let seconds = |duration: Option<Duration>| duration.unwrap().as_secs();
    assert_eq!((seconds(stat.mean_duration()), seconds(stat.max_duration())), (2, 3));
}

#[test]
fn percentiles_of_merged_histograms_are_within_a_sixteenth() {
    let mut merged: Histogram = (1..=5000).map(Duration::from_millis).collect();
    merged.merge(&(5001..=100_000).map(Duration::from_millis).collect());
    for percent in [0.007, 1.0, 50.0, 99.0, 100.0] {
        let found = merged.percentile(percent).unwrap().as_millis();
        let exact = percent * 1000.0;
        assert!((found as f64 - exact).abs() <= exact / 16.0, "{percent}: {found}");
    }
    assert_eq!(Histogram::default().percentile(50.0), None);
}

#[test]
fn a_cursor_tracks_the_ids_that_it_skipped() {
    let gaps = |it: &Cursor| it.gaps.iter().map(|gap| (gap.first, gap.last)).collect::<Vec<_>>();
    let mut cursor = Cursor::default();
    [1, 5, 8, 3, 2].into_iter().for_each(|id| cursor.pass(id, at(0), at(0)));
    assert_eq!((cursor.last, gaps(&cursor)), (8, vec![(4, 4), (6, 7)]));
    assert_eq!(cursor.take_settled(at(29)), []);
    let settled = cursor.take_settled(at(30));
    cursor.keep_filled(settled, &[7]);
    assert_eq!(gaps(&cursor), [(6, 7)]);
    assert!(cursor.was_truncated(2, at(1)) && !cursor.was_truncated(5, at(0)));
    cursor.pass(9, at(99), at(1));
    assert!(!cursor.was_truncated(9, at(99)), "a row from a clock that was ahead is no truncation");
}

#[test]
fn failures_are_counted_by_round_and_cleared_by_a_success_or_by_age() {
    let shown = |failures: &Failures, second| {
        failures.by_type(at(second)).map(|it| (it.rounds, it.error.to_owned())).next()
    };
    let shard = |shard, round, outcome| Attempt { shard, ..attempt("a", round, outcome) };
    let mut failures = Failures::default();
    failures.note(&[shard(1, "1", Outcome::Lost), shard(2, "1", Outcome::Failed)], at(5));
    failures.note(&[shard(0, "2", Outcome::Succeeded)], at(6));
    assert_eq!(shown(&failures, 100), Some((1, "a broke".into())));
    failures.note(&[shard(2, "2", Outcome::Succeeded)], at(6));
    assert!(shown(&failures, 19).is_some() && shown(&failures, 20).is_none());

    let many = (0..1000).map(|id| attempt(&id.to_string(), "3", Outcome::GaveUp));
    failures.note(&many.collect::<Vec<_>>(), at(30));
    assert_eq!(shown(&failures, 3604), Some((1000, "999 broke".into())));
    assert_eq!(shown(&failures, 3605), None);
}

#[test]
fn totals_exclude_lost_attempts_from_durations_and_keep_the_latest_end_times() {
    let mut totals = Totals::new("job", 0);
    for attempt in [
        Attempt { ended_at: at(9), ..attempt("a", "1", Outcome::Succeeded) },
        attempt("b", "2", Outcome::Succeeded),
        Attempt { retry_at: Some(at(200)), ended_at: at(99), ..attempt("c", "3", Outcome::Lost) },
        Attempt { ended_at: at(3), ..attempt("c", "3", Outcome::GaveUp) },
    ] {
        totals.add(&attempt);
    }
    let Totals { succeeded, failed, failed_attempts, lost_attempts, timed, .. } = totals;
    assert_eq!([succeeded, failed, failed_attempts, lost_attempts, timed], [2, 1, 2, 1, 3]);
    assert_eq!((totals.last_success, totals.last_failure), (Some(at(9)), Some(at(3))));
    assert_eq!((totals.total_millis, &totals.buckets[5..8]), (11_000, &[1, 0, 2][..]));
}

#[test]
fn a_failure_is_reported_however_many_types_have_failed() {
    let failure = |index| Attempt {
        task_type: format!("type-{index}"),
        ..attempt(&format!("task-{index}"), "1", Outcome::GaveUp)
    };
    let mut failures = Failures::default();
    failures.note(&(0..101).map(failure).collect::<Vec<_>>(), at(5));
    let last = failures.by_type(at(5)).find(|it| it.tasks == ["task-100"]);
    assert_eq!(last.map(|it| it.task_type), Some(OTHER_TYPES));
}

#[test]
fn a_type_is_failing_until_three_in_four_of_its_latest_attempts_succeed() {
    let mut recent = RecentOutcomes::default();
    let mut after = |outcome, count| {
        recent.note(&vec![attempt("a", "1", outcome); count], at(5));
        recent.failing().count()
    };
    assert_eq!(after(Outcome::Failed, 80), 1);
    assert_eq!(after(Outcome::Snoozed, 80), 1);
    assert_eq!(after(Outcome::Succeeded, 24), 1);
    assert_eq!(after(Outcome::Succeeded, 1), 0);
}
