//! Tests the rules for steps, delays and signals.

use super::*;
use crate::chaos::refunds::{PlannedRefund, SentSignal, StoredStep};
use crate::event_log::StepEntry;
use crate::event_log::StepEvent::{self, Began, Returned, Worked};
use crate::script::refund::{ANSWER, BANK, BOOK, DELAY, RESERVE, Refund};

const SIGNAL: u64 = 70;

fn entry(second: i64, token: u64, event: StepEvent, step: &str, value: Option<u64>) -> StepEntry {
    let (app, task, step) = ("shop".into(), "a".into(), step.into());
    StepEntry { event, at: at(second), app, task, token, step, value }
}

fn row(name: &str, state: &str, token: u64, value: Option<u64>) -> StoredStep {
    let (app, task) = ("shop".into(), "a".into());
    StoredStep { app, task, name: name.into(), state: state.into(), token, value }
}

fn signal(number: u64, second: i64) -> SentSignal {
    SentSignal { app: "shop", task: "a".into(), number, committed: at(second) }
}

/// A refund with a delay from 1 to 6, and a wait from 6 that would time out at 16. Its signal comes
/// at 10. Its attempts have the tokens 2, 3 and 4.
fn refund() -> Observations {
    let script = Refund { delay: 5000, timeout: 10_000, ..Refund::default() };
    let refund = Some(PlannedRefund { script, signals: Vec::new() });
    let runs =
        [run("a", 2, 1..2).uncommitted(), run("a", 3, 6..7).uncommitted(), run("a", 4, 16..17)];
    let mut observed = observed(&[Planned { refund, checkpoints: 2, ..task("a") }], &runs);
    observed.effects.extend([effect(&runs[0].0, Some(1)), effect(&runs[2].0, Some(2))]);
    observed.record.signals.push(signal(SIGNAL, 10));
    observed.refunds.types.insert("job");
    observed.refunds.log = vec![
        entry(1, 2, Worked, RESERVE, None),
        entry(1, 2, Returned, RESERVE, Some(2)),
        entry(1, 2, Worked, BANK, None),
        entry(1, 2, Returned, BANK, Some(2)),
        entry(1, 2, Began, DELAY, None),
        entry(6, 3, Began, DELAY, None),
        entry(6, 3, Returned, DELAY, None),
        entry(6, 3, Began, ANSWER, None),
        entry(16, 4, Began, ANSWER, None),
        entry(16, 4, Returned, ANSWER, Some(SIGNAL)),
        entry(16, 4, Worked, BOOK, None),
    ];
    observed.refunds.stored = vec![
        row(RESERVE, "done", 2, Some(2)),
        row(BANK, "started", 2, None),
        row(BANK, "done", 2, Some(2)),
        row(DELAY, "started", 2, None),
        row(DELAY, "done", 3, None),
        row(ANSWER, "started", 3, None),
        row(ANSWER, "done", 4, Some(SIGNAL)),
        row(BOOK, "done", 4, Some(4)),
    ];
    observed
}

fn changed(mut observed: Observations, change: impl FnOnce(&mut Observations)) -> Vec<Rule> {
    change(&mut observed);
    rules(&observed)
}

fn with_entry(observed: Observations, entry: StepEntry) -> Vec<Rule> {
    changed(observed, |observed| observed.refunds.log.push(entry))
}

fn logged<'a>(observed: &'a mut Observations, event: StepEvent, step: &str) -> &'a mut StepEntry {
    observed
        .refunds
        .log
        .iter_mut()
        .find(|entry| entry.event == event && entry.step == step)
        .unwrap()
}

fn drop_row(observed: &mut Observations, name: &str, state: &str) {
    observed.refunds.stored.retain(|row| row.name != name || row.state != state);
}

fn answered(value: Option<u64>) -> Observations {
    let mut observed = refund();
    logged(&mut observed, Returned, ANSWER).value = value;
    drop_row(&mut observed, ANSWER, "done");
    observed.refunds.stored.push(row(ANSWER, "done", 4, value));
    observed.refunds.unread.push(SIGNAL);
    observed
}

fn timed_out(signal_at: i64) -> Observations {
    let mut observed = answered(None);
    observed.record.signals[0].committed = at(signal_at);
    observed
}

fn clock_advanced(mut observed: Observations, second: i64, by: u64) -> Observations {
    observed.record.clock_advances.push((at(second)..at(second), Duration::from_secs(by)));
    observed
}

#[test]
fn a_steps_effect_exists_once_and_matches_its_value() {
    assert_eq!(rules(&refund()), []);
    let by_other = Effect { app: "shop".into(), token: 3, checkpoint: Some(2) };
    let twice = changed(refund(), |it| it.effects.push(by_other.clone()));
    assert_eq!(twice, [EffectOnce, StepStored]);
    assert_eq!(changed(refund(), |it| *it.effects.last_mut().unwrap() = by_other), [StepStored]);
    assert_eq!(changed(refund(), |it| drop(it.effects.pop())), [EffectOnce, StepStored]);
    assert_eq!(changed(refund(), |it| drop_row(it, BOOK, "done")), [StepStored]);
}

#[test]
fn a_stored_value_comes_from_the_last_work_of_an_attempt_that_held_the_run() {
    assert_eq!(with_entry(refund(), entry(0, 1, Worked, RESERVE, None)), []);
    assert_eq!(with_entry(refund(), entry(6, 3, Worked, RESERVE, None)), [StepStored]);
    assert_eq!(changed(refund(), |it| logged(it, Worked, BOOK).token = 3), [StepStored]);
    let late = changed(refund(), |it| logged(it, Worked, RESERVE).at = at(7));
    assert_eq!(late, [WokenCommitRefused]);
}

#[test]
fn a_call_is_made_at_most_once_and_only_by_the_attempt_that_stored_its_start() {
    assert_eq!(with_entry(refund(), entry(0, 1, Worked, BANK, None)), [CalledOnce]);
    assert_eq!(with_entry(refund(), entry(1, 2, Worked, BANK, None)), [CalledOnce]);
    assert_eq!(changed(refund(), |it| drop_row(it, BANK, "started")), [CalledOnce]);
}

#[test]
fn a_call_is_unknown_only_if_it_has_a_start_and_no_value() {
    let unknown_to = |token| entry(6, token, Returned, BANK, None);
    assert_eq!(with_entry(refund(), unknown_to(3)), [SameAnswer]);
    assert_eq!(with_entry(refund(), unknown_to(1)), [], "it had lost the run");
    let never_made = || {
        let mut observed = refund();
        observed.refunds.log.retain(|entry| entry.step != BANK);
        drop_row(&mut observed, BANK, "done");
        observed.refunds.log.push(unknown_to(3));
        observed
    };
    assert_eq!(rules(&never_made()), []);
    assert_eq!(changed(never_made(), |it| drop_row(it, BANK, "started")), [SameAnswer]);
}

#[test]
fn all_attempts_get_the_same_answer() {
    assert_eq!(with_entry(refund(), entry(6, 3, Returned, RESERVE, Some(2))), []);
    assert_eq!(with_entry(refund(), entry(6, 3, Returned, RESERVE, Some(3))), [SameAnswer]);
    assert_eq!(with_entry(refund(), entry(16, 3, Returned, ANSWER, None)), [SameAnswer]);
    assert_eq!(
        with_entry(timed_out(16), entry(16, 5, Returned, ANSWER, Some(SIGNAL))),
        [SameAnswer]
    );
    assert_eq!(changed(refund(), |it| drop_row(it, DELAY, "done")), [SameAnswer]);
}

#[test]
fn a_signal_is_either_taken_by_its_own_task_or_unread() {
    assert_eq!(changed(refund(), |it| it.refunds.unread.push(SIGNAL)), [SignalTakenOnce]);
    assert_eq!(changed(timed_out(16), |it| it.refunds.unread.clear()), [SignalTakenOnce]);
    assert_eq!(changed(refund(), |it| it.record.signals[0].task = "b".into()), [SignalTakenOnce]);
}

#[test]
fn the_first_signal_is_taken_if_it_commits_before_the_timeout() {
    assert_eq!(rules(&timed_out(16)), []);
    assert_eq!(rules(&timed_out(15)), [NoSignalMissed]);
    assert_eq!(rules(&timed_out(0)), [NoSignalMissed]);
    assert_eq!(rules(&clock_advanced(timed_out(10), 8, 30)), []);
    assert_eq!(rules(&clock_advanced(timed_out(10), 11, 30)), [NoSignalMissed]);
    let second = changed(answered(Some(71)), |it| it.record.signals.push(signal(71, 11)));
    assert_eq!(second, [NoSignalMissed]);
}

#[test]
fn a_refund_that_its_signal_does_not_wake_breaks_the_run() {
    let mut observed = timed_out(10);
    observed.event_log.retain(|entry| entry.token != 4);
    observed.effects.retain(|effect| effect.token != 4);
    observed.refunds.log.retain(|entry| entry.token != 4);
    observed.refunds.stored.retain(|row| row.token != 4);
    assert_eq!(rules(&observed), [EffectOnce, NoSignalMissed, NothingUntested]);
}

#[test]
fn a_delay_or_timeout_ends_early_only_by_as_much_as_the_clock_jumped() {
    let early = || {
        let mut observed = refund();
        logged(&mut observed, Returned, DELAY).at = at(4);
        observed
    };
    assert_eq!(rules(&early()), [NoWaitShort]);
    assert_eq!(rules(&clock_advanced(early(), 3, 2)), []);
    for (second, by) in [(3, 1), (0, 30), (5, 30)] {
        assert_eq!(rules(&clock_advanced(early(), second, by)), [NoWaitShort]);
    }
    assert_eq!(
        changed(timed_out(16), |it| logged(it, Returned, ANSWER).at = at(15)),
        [NoWaitShort]
    );
}

#[test]
fn each_type_must_complete_a_refund() {
    assert_eq!(changed(refund(), |it| it.refunds.types.extend(["java"])), [NothingUntested]);
}
