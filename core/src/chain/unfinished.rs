//! The rounds that have not succeeded by their `finish_by`.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Chain, RECENT_ROUNDS, RequiredRound};
use crate::task::options::FinishBy;
use crate::task::{TaskRow, filled, status};
use crate::time;

/// How long after its deadline a round is reported, unless it is the task's latest.
const REPORTED_FOR: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfinished {
    pub scheduled_at: Timestamp,
    pub deadline: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lateness {
    /// Newest first.
    pub rounds: Vec<Unfinished>,
    /// No further round can be late before this, unless a row is edited.
    pub next_deadline: Option<Timestamp>,
}

impl Chain {
    /// `since` is when the task was created, or began to wait for its parents.
    pub fn lateness(&self, id: &str, since: Timestamp) -> Lateness {
        let row = &self.members[id].row;
        let now = self.at.now;
        let Some((finish_by, zone)) = finish_by(row) else { return Lateness::default() };
        let round = |scheduled_at| Unfinished {
            scheduled_at,
            deadline: finish_by.deadline(scheduled_at, &zone),
        };
        let latest = finish_by.latest_passed(now, &zone);
        let root = self.roots(latest).get(id).copied();
        let times = match root {
            Some(root) => {
                let is_recent = |(at, fire_time): &(usize, Timestamp)| {
                    *at == 0 || time::between(round(*fire_time).deadline, now) < REPORTED_FOR
                };
                let fire_times = root.up_to(latest).take(RECENT_ROUNDS).enumerate();
                let fire_times =
                    fire_times.take_while(is_recent).map(|(_, fire_time)| fire_time).collect();
                let has_own_time = row.is_recurring() && row.progress.next_trigger_time.is_some();
                let since = if has_own_time { Timestamp::MIN } else { since };
                let rounds = self.due_rounds(id, root, fire_times, since).into_iter();
                // Ignore the records of a deleted task that had the same id.
                let is_own = |round: &RequiredRound| {
                    round
                        .record
                        .is_none_or(|record| Some(record.changed_at) >= row.progress.first_seen)
                };
                rounds
                    .filter(|round| !round.has_succeeded() && is_own(round))
                    .map(|round| round.scheduled_at)
                    .collect()
            }
            None => self.unscheduled_rounds(row, latest, since),
        };
        let (rounds, not_yet): (Vec<_>, Vec<_>) =
            times.into_iter().map(round).partition(|round| round.deadline <= now);
        let next = root.and_then(|root| root.after(latest)).map(round);
        Lateness {
            rounds,
            next_deadline: not_yet.into_iter().chain(next).map(|round| round.deadline).min(),
        }
    }

    /// The rounds to check for a one-shot task, a task with `@delay`, or a child of only such
    /// tasks. They are the next round, and the last one whose deadline has passed, if none has
    /// succeeded since.
    fn unscheduled_rounds(
        &self,
        row: &TaskRow,
        latest: Timestamp,
        since: Timestamp,
    ) -> Vec<Timestamp> {
        let time_of = |row: &TaskRow| {
            let first = row.timing(self.at.column_zone).ok().and_then(|timing| timing.first);
            row.next_time(self.at.column_zone).max(first)
        };
        let coming = match row.has_parents() {
            true => {
                let ancestors = self.members.values().filter(|member| member.row.id != row.id);
                let times = ancestors.filter_map(|member| time_of(&member.row));
                times.chain([since]).chain(self.usual_next_time(row)).max()
            }
            // A time in the year 9999 stands for never.
            false if row.progress.next_trigger_time.is_some() => time_of(row),
            false => time_of(row).max(Some(since)),
        };
        let mut times = Vec::from_iter(coming.filter(|_| row.progress.status != status::DONE));
        if row.is_recurring() || row.has_parents() {
            let records = |range| self.records.between(&row.id, range);
            let last = records([Timestamp::MIN, latest]).rfind(|record| record.outcome.is_some());
            let has_recovered =
                records([latest, Timestamp::MAX]).any(|record| record.has_succeeded());
            let failed = last.filter(|record| !record.has_succeeded() && !has_recovered);
            times.extend(
                failed.filter(|_| !row.progress.has_ended()).map(|record| record.scheduled_at),
            );
        }
        times
    }

    /// Estimates the next time from the task's last two rounds, if a parent is missing or
    /// unreadable.
    fn usual_next_time(&self, row: &TaskRow) -> Option<Timestamp> {
        let is_readable = |id: &String| {
            self.members
                .get(id)
                .is_some_and(|member| member.row.timing(self.at.column_zone).is_ok())
        };
        if self.members.values().flat_map(|member| &member.parents).all(is_readable) {
            return None;
        }
        let records = self.records.between(&row.id, [Timestamp::MIN, self.at.now]).rev();
        let mut times = records.filter(|record| record.round.is_some() && !record.is_manual);
        let last = times.next()?.scheduled_at;
        let before = times.next()?.scheduled_at;
        Some(time::after(last, time::between(before, last)))
    }
}

/// Reads `finish_by` even from a row whose other columns or options are invalid.
fn finish_by(row: &TaskRow) -> Option<(FinishBy, TimeZone)> {
    let options: serde_json::Value = serde_json::from_str(filled(&row.options)?).ok()?;
    let finish_by = options.get("finish_by")?.as_str()?.parse().ok()?;
    Some((finish_by, row.zone().unwrap_or(TimeZone::UTC)))
}
