//! Which round of each parent belongs to a period, and which periods a parent's round belongs to.

use std::collections::HashSet;
use std::iter::successors;

use jiff::Timestamp;

use super::planned::PlannedTimes;
use super::{Chain, Parent, Pending, Record, Roots, RoundOutcome};
use crate::time;

/// The most periods that one parent round updates. It is reached only if a lead fires in long
/// bursts. The remaining periods are checked when the lead's own round ends.
const MAX_PERIODS_PER_ROUND: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub time: Timestamp,
    /// A parent was run manually at that time.
    pub is_manual: bool,
}

impl Period {
    /// For a planned time of the lead.
    pub(super) fn at(time: Timestamp) -> Self {
        Self { time, is_manual: false }
    }
}

/// The round of one parent that a period requires.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequiredRound {
    pub task_id: String,
    pub scheduled_at: Timestamp,
    /// The round's own record, or that of a manual run which substitutes for it.
    pub record: Option<Record>,
}

impl RequiredRound {
    pub fn outcome(&self) -> Option<RoundOutcome> {
        self.record?.outcome
    }

    pub fn has_succeeded(&self) -> bool {
        self.outcome() == Some(RoundOutcome::Succeeded)
    }

    pub fn to_parent(&self) -> Parent {
        let round = self.record.and_then(|record| record.round);
        Parent::new(self.task_id.clone(), round, Some(self.scheduled_at))
    }
}

impl Chain {
    /// The parents with planned times or periods.
    pub fn scheduled_parents(&self, id: &str) -> HashSet<&str> {
        let roots = self.roots(self.at.now);
        self.parents(id)
            .iter()
            .map(String::as_str)
            .filter(|parent| roots.contains_key(parent))
            .collect()
    }

    /// Returns the rounds that a period requires, one for each scheduled parent.
    pub fn required_rounds(&self, id: &str, period: Period) -> Vec<RequiredRound> {
        let roots = self.roots(period.time);
        let required = |parent: &String| {
            let root = roots.get(parent.as_str())?;
            let at_its_time = || RequiredRound {
                task_id: parent.clone(),
                scheduled_at: period.time,
                record: self.records.get(parent, period.time),
            };
            let fire_time = root.nearest(period.time).filter(|_| !period.is_manual);
            Some(
                fire_time
                    .map_or_else(at_its_time, |fire_time| self.round_of(parent, root, fire_time)),
            )
        };
        self.parents(id).iter().filter_map(required).collect()
    }

    /// Returns the period that a round at `time` belongs to. For a manual run, that is the latest
    /// period.
    pub fn period_at(&self, id: &str, time: Timestamp) -> Option<Period> {
        let root = *self.roots(time).get(id)?;
        let fire_time = self.fire_time_of(root, time).or_else(|| root.at_or_before(time))?;
        Some(Period::at(self.time_of(root, fire_time)))
    }

    /// The periods of `child` that have begun, and that the round of `parent` at `time` is for.
    pub fn periods_of(&self, child: &str, parent: &str, time: Timestamp) -> Vec<Period> {
        let roots = self.roots(time);
        let (Some(lead), Some(root)) = (roots.get(child), roots.get(parent)) else {
            return Vec::new();
        };
        let has_several_roots = self.has_several_roots(child, &roots);
        // A manual run substitutes only for a fire time that was due, so not for one from before
        // the parent was created. A child with several roots is the exception, because its parents'
        // manual runs could not be paired otherwise.
        let substitutes = |fire_time: &Timestamp| {
            let record = self.round_of(parent, root, *fire_time).record;
            record.is_some_and(|record| record.scheduled_at == time)
                && (has_several_roots || self.was_due(root, *fire_time))
        };
        let fire_time =
            self.fire_time_of(root, time).or_else(|| root.at_or_before(time).filter(substitutes));
        let Some(fire_time) = fire_time else { return vec![Period { time, is_manual: true }] };

        let fire_times = match root.nearest_to(fire_time) {
            _ if lead.task_id == root.task_id => vec![fire_time],
            // A parent's very first round is nearest to every earlier period, but only the two
            // periods around it can be in progress.
            [first, last] if first == Timestamp::MIN => {
                lead.up_to(last.min(self.at.now)).take(2).collect()
            }
            [first, last] => {
                successors(lead.at_or_after(first), |fire_time| lead.after(*fire_time))
                    .take_while(|fire_time| *fire_time <= last.min(self.at.now))
                    .take(MAX_PERIODS_PER_ROUND)
                    .collect()
            }
        };
        let period = |fire_time| {
            let earlier = self.earlier_round(child, lead, fire_time).filter(|_| has_several_roots);
            let time =
                earlier.map_or_else(|| self.time_of(lead, fire_time), |record| record.scheduled_at);
            Period::at(time)
        };
        fire_times.into_iter().map(period).collect()
    }

    /// Returns the period's current time, which differs from the stored one if the lead has changed
    /// since. Returns `None` if the task has already run for it under another time.
    pub fn current_time(&self, id: &str, period: Period) -> Option<Timestamp> {
        let roots = self.roots(period.time);
        let lead = roots.get(id).filter(|_| !period.is_manual);
        let Some((lead, fire_time)) =
            lead.and_then(|lead| Some((lead, lead.nearest(period.time)?)))
        else {
            return Some(period.time);
        };
        let lead_ran_then = self.records.get(&lead.task_id, period.time).is_some();
        match self.earlier_round(id, lead, fire_time) {
            Some(earlier) if earlier.scheduled_at == period.time => Some(period.time),
            Some(_) if !lead_ran_then || self.has_several_roots(id, &roots) => None,
            _ => Some(if lead_ran_then { period.time } else { self.time_of(lead, fire_time) }),
        }
    }

    fn has_several_roots(&self, id: &str, roots: &Roots) -> bool {
        let mut ids =
            self.parents(id).iter().filter_map(|parent| Some(&roots.get(parent.as_str())?.task_id));
        ids.next().is_some_and(|first| ids.any(|other| other != first))
    }

    /// Finds a round that the task ran for this fire time under another planned time, because its
    /// lead was then another task or had another time of day. Rounds of a more frequent schedule do
    /// not count.
    fn earlier_round(&self, id: &str, root: &PlannedTimes, fire_time: Timestamp) -> Option<Record> {
        let [first, last] = root.nearest_to(fire_time);
        let time = self.time_of(root, fire_time);
        let near = self.records.between(id, root.around(fire_time));
        let rounds: Vec<_> =
            near.filter(|record| record.round.is_some() && !record.is_manual).collect();
        let is_other = |record: &&Record| (first..=last).contains(&record.scheduled_at);
        let round = rounds.iter().find(is_other).filter(|record| record.scheduled_at != time)?;
        let min_gap = time::between(first, last) / 2;
        let is_close = |other: &Record| {
            other != round
                && other.scheduled_at.duration_since(round.scheduled_at).unsigned_abs() < min_gap
        };
        (!rounds.iter().any(is_close)).then_some(*round)
    }

    /// Whether a backfill has yet to run one of the rounds that the period needs.
    pub fn awaits_backfill(&self, id: &str, period: Period) -> bool {
        let mut rounds = self.required_rounds(id, period);
        let mut visited = HashSet::new();
        while let Some(RequiredRound { task_id, scheduled_at: time, .. }) = rounds.pop() {
            if !visited.insert((task_id.clone(), time)) {
                continue;
            }
            let member = &self.members[&task_id];
            let is_under_way = |record: Record| match record.pending {
                Some(Pending::Ready) => true,
                Some(Pending::Open) => {
                    record.round.map(i64::from) >= Some(member.row.progress.round)
                }
                Some(Pending::Waiting) | None => false,
            };
            if member.has_unread_backfill
                || member.backfills.iter().any(|range| range.contains(&time))
                || self.records.get(&task_id, time).is_some_and(is_under_way)
            {
                return true;
            }
            rounds.extend(self.required_rounds(&task_id, Period::at(time)));
        }
        false
    }

    /// Returns a task's round for a fire time of its root. If that round has not succeeded, the
    /// first manual run that succeeds before the next fire time substitutes for it.
    pub(super) fn round_of(
        &self,
        id: &str,
        root: &PlannedTimes,
        fire_time: Timestamp,
    ) -> RequiredRound {
        let time = self.time_of(root, fire_time);
        let [before, after] = root.around(fire_time);
        let near: Vec<_> = self.records.between(id, [before, after]).collect();
        let own = near.iter().find(|record| record.scheduled_at == time);
        let is_unused = own.is_none_or(|record| record.round.is_none() && record.pending.is_none());
        let may_have_moved = is_unused && id != root.task_id && root.has_passed(fire_time);
        let earlier = may_have_moved.then(|| self.earlier_round(id, root, fire_time)).flatten();
        let own = earlier.as_ref().or(own);
        let time = earlier.map_or(time, |record| record.scheduled_at);
        let substitutes = |record: &&Record| {
            record.has_succeeded()
                && (time..after).contains(&record.scheduled_at)
                && (record.is_manual || self.fire_time_of(root, record.scheduled_at).is_none())
        };
        let success =
            own.filter(|record| record.has_succeeded()).or_else(|| near.iter().find(substitutes));
        RequiredRound {
            task_id: id.to_owned(),
            scheduled_at: time,
            record: success.or(own).copied(),
        }
    }

    /// The planned time of a fire time's round. That is the fire time, unless the round was moved
    /// or the schedule has been edited since.
    pub(super) fn time_of(&self, root: &PlannedTimes, fire_time: Timestamp) -> Timestamp {
        let near = self.records.between(&root.task_id, root.around(fire_time));
        if !root.has_passed(fire_time) {
            return fire_time;
        }
        let [first, last] = root.nearest_to(fire_time);
        let times = near.filter(|record| !record.is_manual).map(|record| record.scheduled_at);
        let times = times.filter(|time| (first..=last).contains(time));
        times.min_by_key(|time| time.duration_since(fire_time).abs()).unwrap_or(fire_time)
    }

    /// Returns the fire time that the round at `time` belongs to, if any.
    fn fire_time_of(&self, root: &PlannedTimes, time: Timestamp) -> Option<Timestamp> {
        root.nearest(time).filter(|fire_time| self.time_of(root, *fire_time) == time)
    }

    /// False for a fire time from before the task was created, or its schedule was edited.
    pub(super) fn was_due(&self, root: &PlannedTimes, fire_time: Timestamp) -> bool {
        !root.has_passed(fire_time)
            || root.is_postponed(fire_time)
            || self.records.get(&root.task_id, self.time_of(root, fire_time)).is_some()
    }
}
