//! The parent rounds that a task still waits for, to show to an operator.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::planned::PlannedTimes;
use super::{Chain, Period, RECENT_ROUNDS, RequiredRound};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingPeriod {
    pub time: Timestamp,
    /// This is the latest period that has begun, or else the next one.
    pub is_current: bool,
    pub rounds: Vec<RequiredRound>,
}

impl Chain {
    /// Oldest first. `waiting` has the periods that are stored as waiting, and `since` is when the
    /// task began to wait for its parents.
    pub fn pending_periods(
        &self,
        id: &str,
        waiting: &[Timestamp],
        since: Timestamp,
    ) -> Vec<PendingPeriod> {
        let now = self.at.now;
        let Some(root) = self.roots(now).get(id).copied() else { return Vec::new() };
        let due = self.due_rounds(id, root, root.up_to(now).take(RECENT_ROUNDS).collect(), since);
        let unopened = due
            .into_iter()
            .filter(|round| round.record.is_none_or(|record| record.round.is_none()));
        let mut times: BTreeSet<_> = unopened.map(|round| round.scheduled_at).collect();
        let is_present = |time: &Timestamp| self.current_time(id, Period::at(*time)) == Some(*time);
        times.extend(waiting.iter().copied().filter(is_present));

        let latest = root.at_or_before(now).map(|fire_time| self.time_of(root, fire_time));
        let current = latest.filter(|time| times.contains(time)).or_else(|| root.after(now));
        times.extend(current);
        let period = |time| {
            let mut rounds = self.required_rounds(id, Period::at(time));
            rounds.retain(|round| !round.has_succeeded());
            (!rounds.is_empty()).then(|| PendingPeriod {
                time,
                is_current: Some(time) == current,
                rounds,
            })
        };
        times.into_iter().filter_map(period).collect()
    }

    /// Returns the task's own rounds for those of `fire_times` that it should have run. Both are
    /// newest first.
    pub(super) fn due_rounds(
        &self,
        id: &str,
        root: &PlannedTimes,
        fire_times: Vec<Timestamp>,
        since: Timestamp,
    ) -> Vec<RequiredRound> {
        if let (Some(newest), Some(oldest)) = (fire_times.first(), fire_times.last()) {
            // Ask for the whole range first, so that the store loads it in one query.
            for id in [id, &root.task_id] {
                _ = self.records.between(id, [root.around(*oldest)[0], root.around(*newest)[1]]);
            }
        }
        let round = |fire_time| {
            let round = self.round_of(id, root, fire_time);
            // Another parent's round shows that the period has begun, whatever the lead has done.
            let has_begun =
                id != root.task_id && round.record.is_some_and(|record| !record.is_backfill);
            let is_due = match round.scheduled_at >= since {
                true => has_begun || self.was_due(root, fire_time),
                false => has_begun && self.was_due(root, fire_time),
            };
            is_due.then_some(round)
        };
        fire_times.into_iter().filter_map(round).collect()
    }
}
