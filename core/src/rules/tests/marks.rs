//! Finishing a run that its handler's transaction has marked, or should have.

use super::*;
use crate::run::Completion;

impl Table {
    fn mark(&mut self) {
        self.lease();
        let run = &mut self.runs[0];
        run.completion = Some(Completion { attempt: run.attempt, result: Some("7".into()) });
    }

    /// A round whose first run is the phase before it.
    fn before_round() -> Self {
        let mut table = Self::opened("", r#"{"max_attempts": 1}"#);
        table.runs[0].phase = Phase::Before;
        table
    }

    fn outcomes(&self) -> Vec<(Option<Phase>, Outcome)> {
        self.history.iter().map(|entry| (entry.phase, entry.outcome)).collect()
    }
}

#[test]
fn a_marked_run_succeeds_whatever_is_reported() {
    let policy = Policy::of(&Table::opened("", "").task.work().unwrap(), &Defaults::default(), 0);
    let cause = || "the cause".to_owned();
    for (ending, note) in [
        (Ending::Succeeded, None),
        (Ending::Failed(cause(), policy), Some("the cause")),
        (Ending::GaveUp(cause()), Some("the cause")),
        (Ending::Died(cause()), Some("the cause")),
        (Ending::Disconnected(cause()), Some("the cause")),
        (Ending::Snoozed(Duration::ZERO), Some("snoozed")),
        (Ending::Interrupted, Some("interrupted")),
        (Ending::Cancelled, Some("cancelled")),
        (Ending::NotStarted, None),
    ] {
        let mut table = Table::opened("", r#"{"failover": false}"#);
        table.mark();
        table.end(ending);
        assert_eq!((table.row().0, table.runs.len()), (status::DONE, 0));
        let [entry] = &table.history[..] else { panic!("{:?}", table.history) };
        assert_eq!((entry.outcome, &entry.error), (Outcome::Succeeded, &None));
        assert_eq!(entry.result.as_deref(), Some("7"));
        let expected =
            note.map(|note| format!("its transaction had committed; afterwards: {note}"));
        assert_eq!(entry.note, expected);
    }
}

#[test]
fn a_success_that_relies_on_a_missing_mark_is_not_one() {
    let mut table = Table::opened("", "");
    table.lease();
    let run = table.runs[0].clone();
    let if_unmarked = Some(Ending::Disconnected("no mark".into()));
    let report = Report { if_unmarked, ..Report::new(run.lease().unwrap(), Ending::Succeeded) };
    let mut changes = Changes::default();
    finish(run, Some(&table.task), &report, 0.5, table.at, &mut changes);
    table.apply(changes);
    assert_eq!(table.outcomes(), [(None, Outcome::Lost)]);
    assert!(table.may_start());
}

#[test]
fn a_marked_phase_before_a_round_is_not_repeated_and_the_round_is_still_split() {
    let mut table = Table::before_round();
    table.mark();
    table.end(Ending::Died("killed".into()));
    assert_eq!(table.outcomes(), [(Some(Phase::Before), Outcome::Succeeded)]);

    // Its writes are committed, so a new time no longer withdraws the round.
    table.task.progress.next_trigger_time = Some(column("18:00:00"));
    assert!(table.may_start());
    table.lease();
    assert!(table.runs[0].was_completed_earlier());
    let split = Split { parts: vec![Part::Run(None); 2], had_before: false, has_after: false };
    table.report(Ending::Succeeded, Some(split));
    assert_eq!(table.history.len(), 1);
    assert!(table.runs.iter().map(|run| &run.completion).eq([&None, &None]));
}

#[test]
fn an_earlier_mark_does_not_hide_a_failure_to_split() {
    let mut table = Table::before_round();
    table.mark();
    table.fail();
    table.fail();
    let before = Some(Phase::Before);
    assert_eq!(table.outcomes(), [(before, Outcome::Succeeded), (before, Outcome::Failed)]);
    assert_eq!(table.row().0, status::FAILED);
}
