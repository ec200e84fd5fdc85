//! Tests of the causes of a delay, of which only one may be named.

use super::*;
use crate::admin::slot_usage::SlotUsage;

type Change = fn(&mut Situation);

fn slots_held_by(task_type: &str) -> Option<SlotUsage> {
    let task_type = Name::fold(task_type);
    Some(SlotUsage { task_type, runs: 1, slots: 2, last_start: at(-1), longest_success: None })
}

fn attempt_due_at(due: i64) -> Option<Entry> {
    let run = Run { scheduled_at: at(due), ..run("b", RunState::Leased, 0) };
    Some(Entry::of_attempt(&run, Outcome::Succeeded, at(-1)))
}

fn check(situation: impl Fn() -> Situation, cases: &[(Change, &str)]) {
    for (change, cause) in cases {
        let said = explanation(situation().but(change));
        let named = cases.iter().map(|(_, cause)| cause).filter(|cause| said.contains(**cause));
        assert_eq!(Vec::from_iter(named), [cause], "{said}");
    }
}

#[test]
fn a_queued_run_has_one_cause() {
    check(
        || with_run(RunState::Queued, -60),
        &[
            (|_| {}, "fails to claim it"),
            (|it| it.obstacles.is_read_only = true, "is read-only"),
            (|it| it.obstacles.is_locked = true, "a transaction holds its row"),
            (|it| it.slot_usage = slots_held_by("mail"), "no more of its type at once"),
            (|it| it.slot_usage = slots_held_by("report"), "kept for other types"),
            (
                |it| {
                    (it.obstacles.runs_ahead, it.obstacles.last_attempt) = (40, attempt_due_at(-90))
                },
                "ahead of it: 40",
            ),
        ],
    );
}

#[test]
fn a_task_that_is_not_queued_has_one_cause() {
    check(
        || due_in(-60),
        &[
            (|_| {}, "No server seems to serve"),
            (|it| it.obstacles.is_read_only = true, "is read-only"),
            (|it| it.obstacles.is_locked = true, "a transaction holds its row"),
            (|it| it.obstacles.is_queue_full = true, "its type's backlog"),
            (|it| it.obstacles.last_attempt = attempt_due_at(-90), "tasks that were due earlier"),
            (|it| it.obstacles.last_attempt = attempt_due_at(-2), "the server fails to queue it"),
        ],
    );
}
