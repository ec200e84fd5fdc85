//! Tests of detecting issues.

use jiff::tz::Offset;

use super::*;
use crate::admin::stats::Stat;
use crate::route::Route;
use crate::rules::snapshot::Snapshot;
use crate::time::Moment;
use crate::worker::{Registration, WorkerRecord};

#[test]
fn a_run_is_long_only_compared_with_enough_successes_and_their_max_duration() {
    let is_long = |succeeded, mean: u64, longest: u64, took| {
        let total_millis = succeeded * mean * 1000;
        let longest_millis = longest * 1000;
        let usual = Stat { succeeded, total_millis, longest_millis, ..Stat::default() };
        let runs = vec![("a".into(), Duration::from_secs(took))];
        running_long(&Name::fold("job"), runs, &usual).is_some()
    };
    assert!(is_long(3, 100, 100, 301) && !is_long(3, 100, 100, 300));
    assert!(!is_long(2, 100, 100, 9000));
    assert!(!is_long(50, 10, 400, 399));
    assert!(is_long(50, 1, 1, 61) && !is_long(50, 1, 1, 59));
}

#[test]
fn a_route_has_one_issue_for_all_priorities_and_none_during_a_worker_restart() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let route = Route::new("job", None);
    let found = |alive_until| {
        let mut snapshot = Snapshot::at(Moment { now: at(100), column_zone: Offset::UTC });
        let registration = Registration { types: vec![Name::fold("job")], ..Default::default() };
        snapshot.workers.push(WorkerRecord { registration, alive_until, ..Default::default() });
        let issues = of_queues([(&route, 2, at(99)), (&route, 3, at(70))], &snapshot);
        issues.iter().map(|it| (it.kind, it.count)).collect::<Vec<_>>()
    };
    assert_eq!(found(at(97)), [(Kind::NoWorker, 5)]);
    assert_eq!(found(at(98)), []);
    assert_eq!(found(at(105)), [(Kind::NoFreeSlot, 5)]);
}

#[test]
fn a_sample_counts_at_least_the_tasks_that_it_names() {
    let count = |counted| Sample::new(vec!["a".into(), "b".into()], counted).count;
    assert_eq!([0, 2, 9].map(count), [2, 2, 9]);
}
