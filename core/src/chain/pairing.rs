//! Which round of each parent belongs to a period, and which periods a parent's round belongs to.

use std::collections::HashSet;
use std::iter::successors;

use jiff::Timestamp;

use super::planned::PlannedTimes;
use super::{Chain, Parent, Pending, Record, Roots, RoundOutcome};
use crate::time;

/// One round is nearest to this many periods only where a lead fires in long bursts. Any others are
/// looked at when the lead's own round ends.
const MAX_PERIODS_PER_ROUND: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub time: Timestamp,
    /// A parent was run by hand at that time.
    pub is_manual: bool,
}

impl Period {
    /// For a planned time of the lead.
    pub(super) fn at(time: Timestamp) -> Self {
        Self { time, is_manual: false }
    }
}

/// The round that a parent owes for a period.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owed {
    pub task_id: String,
    pub scheduled_at: Timestamp,
    /// Its own, or that of a run by hand which stands in for it.
    pub record: Option<Record>,
}

impl Owed {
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
        self.parents(id).iter().map(String::as_str).filter(|it| roots.contains_key(it)).collect()
    }

    /// One for each scheduled parent.
    pub fn owed(&self, id: &str, period: Period) -> Vec<Owed> {
        let roots = self.roots(period.time);
        let owed = |parent: &String| {
            let root = roots.get(parent.as_str())?;
            let at_its_time = || Owed {
                task_id: parent.clone(),
                scheduled_at: period.time,
                record: self.records.get(parent, period.time),
            };
            let slot = root.nearest(period.time).filter(|_| !period.is_manual);
            Some(slot.map_or_else(at_its_time, |slot| self.round_of(parent, root, slot)))
        };
        self.parents(id).iter().filter_map(owed).collect()
    }

    /// The period that a round at `time` is for: that one, or for a run by hand the latest.
    pub fn period_at(&self, id: &str, time: Timestamp) -> Option<Period> {
        let root = *self.roots(time).get(id)?;
        let slot = self.slot_of(root, time).or_else(|| root.at_or_before(time))?;
        Some(Period::at(self.time_of(root, slot)))
    }

    /// The periods of `child` that have begun, and that the round of `parent` at `time` is for.
    pub fn periods_of(&self, child: &str, parent: &str, time: Timestamp) -> Vec<Period> {
        let roots = self.roots(time);
        let (Some(lead), Some(root)) = (roots.get(child), roots.get(parent)) else {
            return Vec::new();
        };
        let has_several_roots = self.has_several_roots(child, &roots);
        // A slot from before the parent was created was never due. It still serves to try a chain
        // by hand whose parents could not be paired otherwise.
        let stands_in = |slot: &Timestamp| {
            let record = self.round_of(parent, root, *slot).record;
            record.is_some_and(|it| it.scheduled_at == time)
                && (has_several_roots || self.was_due(root, *slot))
        };
        let slot = self.slot_of(root, time).or_else(|| root.at_or_before(time).filter(stands_in));
        let Some(slot) = slot else { return vec![Period { time, is_manual: true }] };

        let slots = match root.nearest_to(slot) {
            _ if lead.task_id == root.task_id => vec![slot],
            // The very first round of a parent is nearest to every earlier period. Only the two
            // around it can be under way.
            [first, last] if first == Timestamp::MIN => {
                lead.up_to(last.min(self.at.now)).take(2).collect()
            }
            [first, last] => successors(lead.at_or_after(first), |slot| lead.after(*slot))
                .take_while(|slot| *slot <= last.min(self.at.now))
                .take(MAX_PERIODS_PER_ROUND)
                .collect(),
        };
        let period = |slot| {
            let earlier = self.earlier_round(child, lead, slot).filter(|_| has_several_roots);
            let time = earlier.map_or_else(|| self.time_of(lead, slot), |it| it.scheduled_at);
            Period::at(time)
        };
        slots.into_iter().map(period).collect()
    }

    /// The time that a period has now, which is another if the lead has changed since it was
    /// stored. `None` if the task has run for it already, under another time.
    pub fn present_time(&self, id: &str, period: Period) -> Option<Timestamp> {
        let roots = self.roots(period.time);
        let lead = roots.get(id).filter(|_| !period.is_manual);
        let Some((lead, slot)) = lead.and_then(|it| Some((it, it.nearest(period.time)?))) else {
            return Some(period.time);
        };
        let lead_ran_then = self.records.get(&lead.task_id, period.time).is_some();
        match self.earlier_round(id, lead, slot) {
            Some(earlier) if earlier.scheduled_at == period.time => Some(period.time),
            Some(_) if !lead_ran_then || self.has_several_roots(id, &roots) => None,
            _ => Some(if lead_ran_then { period.time } else { self.time_of(lead, slot) }),
        }
    }

    fn has_several_roots(&self, id: &str, roots: &Roots) -> bool {
        let mut ids =
            self.parents(id).iter().filter_map(|it| Some(&roots.get(it.as_str())?.task_id));
        ids.next().is_some_and(|first| ids.any(|other| other != first))
    }

    /// The round that a task has had for a slot under another time, as its lead was another then or
    /// had another time of day. The rounds of a more frequent schedule are no such thing.
    fn earlier_round(&self, id: &str, root: &PlannedTimes, slot: Timestamp) -> Option<Record> {
        let ([first, last], time) = (root.nearest_to(slot), self.time_of(root, slot));
        let near = self.records.between(id, root.around(slot));
        let rounds: Vec<_> = near.filter(|it| it.round.is_some() && !it.is_manual).collect();
        let is_other = |it: &&Record| (first..=last).contains(&it.scheduled_at);
        let round = rounds.iter().find(is_other).filter(|it| it.scheduled_at != time)?;
        let min_gap = time::between(first, last) / 2;
        let is_close = |it: &Record| {
            it != round
                && it.scheduled_at.duration_since(round.scheduled_at).unsigned_abs() < min_gap
        };
        (!rounds.iter().any(is_close)).then_some(*round)
    }

    /// Whether a backfill has yet to run one of the rounds that the period needs.
    pub fn awaits_backfill(&self, id: &str, period: Period) -> bool {
        let (mut rounds, mut seen) = (self.owed(id, period), HashSet::new());
        while let Some(Owed { task_id, scheduled_at: time, .. }) = rounds.pop() {
            if !seen.insert((task_id.clone(), time)) {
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
            if member.has_backfill_news
                || member.backfills.iter().any(|range| range.contains(&time))
                || self.records.get(&task_id, time).is_some_and(is_under_way)
            {
                return true;
            }
            rounds.extend(self.owed(&task_id, Period::at(time)));
        }
        false
    }

    /// How a task has fared for a slot of its root. If that round has not succeeded, the first run
    /// by hand that succeeds before the next slot stands in for it.
    pub(super) fn round_of(&self, id: &str, root: &PlannedTimes, slot: Timestamp) -> Owed {
        let (time, [before, after]) = (self.time_of(root, slot), root.around(slot));
        let near: Vec<_> = self.records.between(id, [before, after]).collect();
        let own = near.iter().find(|record| record.scheduled_at == time);
        let is_unused = own.is_none_or(|it| it.round.is_none() && it.pending.is_none());
        let may_have_moved = is_unused && id != root.task_id && root.has_passed(slot);
        let earlier = may_have_moved.then(|| self.earlier_round(id, root, slot)).flatten();
        let (own, time) = (earlier.as_ref().or(own), earlier.map_or(time, |it| it.scheduled_at));
        let stands_in = |it: &&Record| {
            it.has_succeeded()
                && (time..after).contains(&it.scheduled_at)
                && (it.is_manual || self.slot_of(root, it.scheduled_at).is_none())
        };
        let success = own.filter(|it| it.has_succeeded()).or_else(|| near.iter().find(stands_in));
        Owed { task_id: id.to_owned(), scheduled_at: time, record: success.or(own).copied() }
    }

    /// The planned time of a slot's round. That is the slot, unless the round was moved or the
    /// schedule has been edited since.
    pub(super) fn time_of(&self, root: &PlannedTimes, slot: Timestamp) -> Timestamp {
        let near = self.records.between(&root.task_id, root.around(slot));
        if !root.has_passed(slot) {
            return slot;
        }
        let [first, last] = root.nearest_to(slot);
        let times = near.filter(|record| !record.is_manual).map(|record| record.scheduled_at);
        let times = times.filter(|time| (first..=last).contains(time));
        times.min_by_key(|time| time.duration_since(slot).abs()).unwrap_or(slot)
    }

    /// `None` for a round that is no slot's.
    fn slot_of(&self, root: &PlannedTimes, time: Timestamp) -> Option<Timestamp> {
        root.nearest(time).filter(|slot| self.time_of(root, *slot) == time)
    }

    /// False for a slot from before the task was created, or its schedule was edited.
    pub(super) fn was_due(&self, root: &PlannedTimes, slot: Timestamp) -> bool {
        !root.has_passed(slot)
            || root.is_postponed(slot)
            || self.records.get(&root.task_id, self.time_of(root, slot)).is_some()
    }
}
