//! What a task with `after` is waiting for.

use jiff::tz::TimeZone;

use super::{Reason, Situation, Why, because};
use crate::chain::{RequiredRound, RoundOutcome};
use crate::sentence::Sentence;
use crate::task::{TaskRow, status};
use crate::{say, time};

impl Situation {
    pub(super) fn parent(&self) -> Option<Why> {
        let is_stuck = |row: &Option<TaskRow>| {
            row.as_ref().is_none_or(|parent| {
                !parent.progress.is_active() && parent.progress.status != status::DONE
            })
        };
        let stuck = self.parents.iter().find(|(_, row)| is_stuck(row));
        let (id, row) = stuck.or(self.parents.first())?;
        let sentence = match row.as_ref().map(|parent| parent.progress.status) {
            None => say!("It runs after {task}, which does not exist.", task = id),
            Some(status::PAUSED) => say!("It runs after {task}, which is paused.", task = id),
            Some(status::FAILED) => say!("It runs after {task}, which has failed.", task = id),
            Some(_) if stuck.is_some() => {
                say!("It runs after {task}, which is invalid.", task = id)
            }
            Some(_) => say!("It waits for {task} to succeed.", task = id),
        };
        let current = self.pending_periods.iter().filter(|period| period.is_current);
        let needs_rerun =
            current.flat_map(|period| &period.rounds).any(|round| round.outcome().is_some());
        let why = Why {
            needs_someone: stuck.is_some() || needs_rerun,
            ..because(Reason::Parent, sentence)
        };
        Some(if row.is_some() { why.behind(None, id) } else { why })
    }

    /// A sentence for each round that a parent owes.
    pub(super) fn pending_round_remarks(&self) -> Vec<Sentence> {
        let zone = self.task.zone().unwrap_or(TimeZone::UTC);
        let sentence = |period, round: &RequiredRound| {
            let [period, time] =
                [period, round.scheduled_at].map(|time| time::in_zone(time, &zone));
            let task = &round.task_id;
            let number = round.record.and_then(|record| record.round);
            match (round.outcome(), number) {
                (Some(RoundOutcome::Failed), Some(number)) => say!(
                    "For {period}, it needs {task} of {time}, whose round {round} failed.",
                    period = period,
                    task = task,
                    time = time,
                    round = number,
                ),
                (Some(_), _) => say!(
                    "For {period}, it needs {task} of {time}, which was skipped.",
                    period = period,
                    task = task,
                    time = time,
                ),
                (None, _) => say!(
                    "For {period}, it needs {task} of {time}.",
                    period = period,
                    task = task,
                    time = time,
                ),
            }
        };
        let rounds = self
            .pending_periods
            .iter()
            .flat_map(|period| period.rounds.iter().map(|round| (period.time, round)));
        rounds.map(|(period, round)| sentence(period, round)).collect()
    }
}
