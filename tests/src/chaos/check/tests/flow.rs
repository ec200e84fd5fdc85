//! Tests the rules for limits, rates and order.

use super::*;

/// The type of all runs has this limit. A task's group is the first letter of its id.
fn limited(limit: &str, runs: &[Run]) -> Observations {
    let ids = std::collections::BTreeSet::from_iter(runs.iter().map(|run| &run.0.task));
    let in_group = |id: &String| Planned { group: Some(id[..1].into()), ..task(id) };
    let mut observed = observed(&Vec::from_iter(ids.into_iter().map(in_group)), runs);
    observed.record.limits.push(("job", serde_json::from_str(limit).unwrap()));
    observed
}

fn in_depot(mut observed: Observations, id: &str) -> Observations {
    let entries = observed.event_log.iter_mut().filter(|entry| entry.task == id);
    for entry in entries {
        entry.app = "depot".into();
        let effects = observed.effects.iter_mut().filter(|effect| effect.token == entry.token);
        effects.for_each(|effect| effect.app = "depot".into());
    }
    observed.record.tasks.iter_mut().find(|task| task.id == id).unwrap().app = "depot";
    observed
}

#[test]
fn no_more_run_at_once_than_a_limit_allows() {
    let third_at = |start| [run("a1", 1, 0..5), run("a2", 2, 1..9), run("b1", 3, start..9)];
    let two = r#"{"runs": 2}"#;
    let result = check(&limited(two, &third_at(5)));
    assert_eq!((result.violations, result.limit_peaks.into_values().max()), (vec![], Some(2)));
    assert_eq!(rules(&limited(two, &third_at(4))), [RunsWithinLimit]);
    assert_eq!(rules(&in_depot(limited(two, &third_at(4)), "b1")), []);
    assert_eq!(rules(&limited(r#"{"runs_per_group": 2}"#, &third_at(4))), []);
    assert_eq!(rules(&limited(r#"{"runs_per_group": 1}"#, &third_at(4))), [RunsWithinLimit]);
}

#[test]
fn a_frozen_attempt_counts_against_a_limit_only_if_it_commits() {
    let (first, other) = (run("a", 1, 0..16), run("b", 2, 12..14));
    let replaced = || {
        let runs = [first.clone().uncommitted(), other.clone(), run("a", 3, 20..21)];
        limited(r#"{"runs": 1}"#, &runs)
    };
    assert_eq!(rules(&frozen(replaced(), 1, 1..15)), []);
    assert_eq!(rules(&frozen(replaced(), 1, 13..15)), [RunsWithinLimit], "it froze afterwards");
    let committed = limited(r#"{"runs": 1}"#, &[first, other]);
    assert_eq!(rules(&frozen(committed, 1, 1..15)), [RunsWithinLimit]);
}

const TWO_IN_TEN: &str = r#"{"rate": "2/10s"}"#;

fn third_start_at(second: i64) -> [Run; 3] {
    [run("a1", 1, 5..6), run("a2", 2, 9..10), run("b1", 3, second..20)]
}

#[test]
fn no_period_holds_more_starts_than_a_rate_allows() {
    assert_eq!(rules(&limited(TWO_IN_TEN, &third_start_at(15))), []);
    let runs = third_start_at(14);
    assert_eq!(rules(&limited(TWO_IN_TEN, &runs)), [StartsWithinRate]);
    assert_eq!(rules(&in_depot(limited(TWO_IN_TEN, &runs), "b1")), []);
    assert_eq!(rules(&limited(r#"{"rate_per_group": "2/10s"}"#, &runs)), []);
    assert_eq!(rules(&limited(r#"{"rate_per_group": "1/10s"}"#, &runs)), [StartsWithinRate]);
    let retried = [run("a", 1, 0..1).uncommitted(), run("a", 2, 2..3), run("b", 3, 4..5)];
    assert_eq!(rules(&limited(TWO_IN_TEN, &retried)), [StartsWithinRate]);
}

#[test]
fn a_start_may_be_logged_late_only_by_the_time_that_its_handler_was_held_up() {
    let held_up_from = |second| {
        let mut runs = third_start_at(14);
        runs[0].0.awake_since = Some(at(second));
        limited(TWO_IN_TEN, &runs)
    };
    assert_eq!(rules(&held_up_from(4)), []);
    assert_eq!(rules(&held_up_from(5)), [StartsWithinRate]);
    assert_eq!(
        rules(&frozen(held_up_from(5), 1, 0..5)),
        [StartsWithinRate],
        "it began after waking"
    );
}

#[test]
fn a_rate_is_not_checked_across_a_change_of_the_clock() {
    let changed_at = |second| {
        let mut observed = limited(TWO_IN_TEN, &third_start_at(14));
        observed.record.clock_changes.push(at(second)..at(second + 1));
        rules(&observed)
    };
    assert_eq!(changed_at(10), []);
    assert_eq!(changed_at(0), [StartsWithinRate]);
    assert_eq!(changed_at(15), [StartsWithinRate]);
}

fn ordered(mutex: &str, id: &str) -> Planned {
    Planned { mutex: Some(mutex.into()), is_ordered: true, ..task(id) }
}

#[test]
fn an_ordered_task_waits_until_the_one_before_it_has_succeeded() {
    let line = [ordered("m", "a"), ordered("m", "b")];
    assert_eq!(broken(&line, &[run("a", 1, 0..1), run("b", 2, 1..2)]), []);
    let swapped = [run("b", 1, 0..1), run("a", 2, 1..2)];
    assert_eq!(broken(&line, &swapped), [OrderKept]);
    assert_eq!(broken(&[ordered("m", "a"), ordered("n", "b")], &swapped), []);
    assert_eq!(rules(&in_depot(observed(&line, &swapped), "b")), []);
    let before_retry = [run("a", 1, 0..1).uncommitted(), run("b", 2, 1..2), run("a", 3, 2..3)];
    assert_eq!(broken(&line, &before_retry), [OrderKept]);
    assert_eq!(broken(&line, &[run("b", 1, 0..1)]), [NothingLost, OrderKept]);
}

#[test]
fn a_frozen_attempt_may_wake_after_the_next_ordered_task() {
    let runs = [run("a", 2, 10..11), run("b", 3, 12..13), run("a", 1, 15..16).uncommitted()];
    let woken = frozen(observed(&[ordered("m", "a"), ordered("m", "b")], &runs), 1, 0..15);
    assert_eq!(rules(&woken), []);
}
