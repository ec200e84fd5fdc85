//! Rejects a rerun whose work is already pending, or has been done since.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::run_now::{runs_once, same_data};
use super::{InProgress, Request};
use crate::redact::{MASK, RedactedKeys};
use crate::run::history::Entry;
use crate::run::{Origin, Phase};
use crate::task::{Invalid, TaskRow};
use crate::time::Moment;

/// The manual runs and reruns that a task has had.
#[derive(Clone, Debug, Default)]
pub struct ManualRounds {
    /// The planned times of the rounds that "run now" added.
    pub times: BTreeSet<Timestamp>,
    /// The successes of manual runs and reruns since the round that is to be rerun.
    pub successes: Vec<Entry>,
    /// The history may lack the values under these keys, so they are not compared.
    pub redacted_keys: RedactedKeys,
}

impl Request {
    pub fn reject_repeat(
        &self,
        task: &TaskRow,
        in_progress: &InProgress,
        manual: &ManualRounds,
        at: Moment,
    ) -> Result<(), Invalid> {
        // Rounds that belong to no fire time do the same work if they have the same data.
        let has_no_fire_time = |time: Timestamp| runs_once(task) || manual.times.contains(&time);
        let goes_by_data = has_no_fire_time(self.scheduled_at);
        let does_its_work = |other: &Self| {
            let times = other.scheduled_at..=other.until.unwrap_or(other.scheduled_at);
            let is_alike = other.origin == Origin::Manual || has_no_fire_time(other.scheduled_at);
            match goes_by_data {
                true => {
                    other.scheduled_at == self.scheduled_at
                        || (is_alike && same_data(task, &self.data, &other.data))
                }
                false => times.contains(&self.scheduled_at),
            }
        };
        let is_reopened = runs_once(task)
            && !task.progress.has_ended()
            && task.next_time(at.column_zone) == Some(self.scheduled_at);
        if is_reopened || in_progress.requests().any(does_its_work) {
            return Err(Invalid::new("round", "is being rerun already"));
        }

        let excerpt = |data: &str| Some(manual.redacted_keys.excerpt(data));
        let data = excerpt(self.data.as_ref().unwrap_or(&task.work()?.data));
        let did_its_work = |done: &&Entry| {
            goes_by_data
                && done
                    .scheduled_at
                    .is_some_and(|time| time != self.scheduled_at && has_no_fire_time(time))
                && done.data.as_ref().is_some_and(|done| same_data(task, &excerpt(done), &data))
                && self.would_repeat(done)
        };
        let last = manual.successes.iter().filter(did_its_work).map(|done| done.round).max();
        last.map_or(Ok(()), |round| {
            let cause = match data.as_ref().is_some_and(|data| data.contains(MASK)) {
                true => format!(
                    "may have been rerun since: round {round} had the same data, apart from hidden \
                     values; if it was other work, use run now"
                ),
                false => {
                    format!("has been rerun since, as round {round}; if that failed, rerun it")
                }
            };
            Err(Invalid::new("round", cause))
        })
    }

    fn would_repeat(&self, done: &Entry) -> bool {
        match done.phase {
            None => self.shards != Some(done.shards) || !self.succeeded.contains(&done.shard),
            Some(phase) => {
                phase == Phase::After && self.shards == Some(self.succeeded.len() as u32)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::Offset;

    use super::*;
    use crate::run::history::Outcome;

    #[test]
    fn a_rerun_repeats_nothing_that_is_done_or_on_its_way() {
        let time = |second| Timestamp::constant(second, 0);
        let once = TaskRow { task_type: "job".into(), ..TaskRow::default() };
        let daily = TaskRow { cron_string: Some("@daily".into()), ..once.clone() };
        // Of three shards, the last has succeeded.
        let rerun = Request {
            shards: Some(3),
            succeeded: [2].into(),
            ..Request::new(Origin::Rerun, time(5))
        };
        let at = Moment { now: time(99), column_zone: Offset::UTC };
        for (task, manual, shard, data, is_rejected) in [
            (&once, &[7][..], 0, "{ }", true),
            (&once, &[7], 2, "{}", false),
            (&once, &[7], 0, "[1]", false),
            (&daily, &[5, 7], 0, "{}", true),
            (&daily, &[5, 7], 0, "[1]", false),
            (&daily, &[7], 0, "{}", false),
            (&daily, &[5], 0, "{}", false),
        ] {
            let scheduled_at = Some(time(7));
            let data = Some(data.to_owned());
            let entry = Entry::of_task(task, Outcome::Succeeded, at.now);
            let successes = vec![Entry { shard, shards: 3, scheduled_at, data, ..entry }];
            let times = manual.iter().copied().map(time).collect();
            let manual = ManualRounds { times, successes, ..ManualRounds::default() };
            let result = rerun.reject_repeat(task, &InProgress::default(), &manual, at);
            assert_eq!(result.is_err(), is_rejected, "{task:?} {manual:?}");
        }
        for (until, is_rejected) in [(4, false), (6, true)] {
            let backfill =
                Request { until: Some(time(until)), ..Request::new(Origin::Backfill, time(1)) };
            let in_progress = InProgress { waiting: vec![backfill], ..InProgress::default() };
            let result = rerun.reject_repeat(&daily, &in_progress, &ManualRounds::default(), at);
            assert_eq!(result.is_err(), is_rejected);
        }
    }
}
