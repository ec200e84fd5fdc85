//! Which rounds a backfill runs.

mod count;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::rules::snapshot::Snapshot;
use crate::run::Origin;
use crate::run::request::Request;
use crate::schedule::recurrence::Recurrence;
use crate::sentence::Sentence;
use crate::task::{Invalid, TaskRow};
use crate::{say, time};

/// The default maximum of a backfill's rounds. More than this usually means a mistyped year.
pub const DEFAULT_LIMIT: u64 = 10_000;

/// An inclusive time range, as the user typed it. A date means that whole day. A date or a time
/// with no offset is in the task's zone.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Range {
    pub from: String,
    /// `None` means now.
    pub until: Option<String>,
}

/// The rounds that a backfill would run, or has left.
#[derive(Clone, Debug, PartialEq, Eq)]
#[warn(missing_docs)]
pub struct BackfillPlan {
    /// The number of rounds, not counting those on days off.
    pub rounds: u64,
    /// The planned time of the first, if there is one.
    pub first: Option<Timestamp>,
    /// The planned time of the last, if there is one.
    pub last: Option<Timestamp>,
    zone: TimeZone,
}

impl Range {
    pub fn between(from: Timestamp, until: Timestamp) -> Self {
        Self { from: from.to_string(), until: Some(until.to_string()) }
    }

    pub fn resolve(&self, zone: &TimeZone, now: Timestamp) -> Result<[Timestamp; 2], Invalid> {
        let span = |field, text: &str| match time::parse_day(text) {
            Some(day) => {
                let [start, next] = span_of(day, zone);
                Ok([start, time::before(next, time::INSTANT)])
            }
            None => time::parse(text, zone)
                .map(|time| [time; 2])
                .map_err(|cause| Invalid::new(field, cause)),
        };
        let [from, _] = span("from", &self.from)?;
        let until = self.until.as_ref().map_or(Ok([now; 2]), |text| span("until", text));
        let [until_start, until] = until?;
        if until_start > time::after(now, Duration::from_secs(1)) {
            return Err(Invalid::new("until", "is in the future, and no round may start early"));
        }
        if from > until {
            return Err(Invalid::new("from", "is after until"));
        }
        Ok([time::ceil(from), until.min(now)])
    }
}

/// The start of a day, and of the next.
fn span_of(day: Date, zone: &TimeZone) -> [Timestamp; 2] {
    [Ok(day), day.tomorrow()]
        .map(|day| day.and_then(|day| zone.to_timestamp(day.into())).unwrap_or(Timestamp::MAX))
}

impl Request {
    /// Builds the requests for the fire times in `range`, except those that the `pending` requests
    /// already cover and those in the `left_out` ranges.
    pub fn backfill<'a>(
        task: &TaskRow,
        range: &Range,
        pending: impl IntoIterator<Item = &'a Self>,
        left_out: &[[Timestamp; 2]],
        snapshot: &Snapshot,
    ) -> Result<Vec<Self>, Invalid> {
        task.work()?;
        let timing = task.timing(snapshot.at.column_zone)?;
        let Some(recurrence @ (Recurrence::Cron(_) | Recurrence::Every(_))) = timing.recurrence
        else {
            return Err(Invalid::new(
                "cronString",
                "only a cron or @every, or a task that runs after one, has fire times to backfill",
            ));
        };
        let [from, until] = range.resolve(&timing.zone, snapshot.at.now)?;
        let from = from.max(Timestamp::UNIX_EPOCH);
        let anchor = timing.next.unwrap_or(from);
        let from_fire_time = |[from, until]: [Timestamp; 2]| {
            Some([
                recurrence.first_from(anchor, from).filter(|fire_time| *fire_time <= until)?,
                until,
            ])
        };
        let whole = from_fire_time([from, until]);
        let whole = whole.ok_or_else(|| Invalid::new("from", "the range contains no fire time"))?;

        let mut spans = vec![whole];
        let covered = pending.into_iter().filter_map(|other| other.covered_in(whole));
        for [start, end] in covered.chain(left_out.iter().copied()) {
            let outside = |[from, until]: [Timestamp; 2]| {
                let before = time::before(start, time::INSTANT);
                let after = time::after(end, time::INSTANT);
                [[from, until.min(before)], [from.max(after), until]]
                    .into_iter()
                    .filter(|[from, until]| from <= until)
            };
            spans = spans.into_iter().flat_map(outside).filter_map(from_fire_time).collect();
        }
        let request = |[first, until]: [Timestamp; 2]| Self {
            since: Some(whole[0]),
            until: Some(until),
            ..Self::new(Origin::Backfill, first)
        };
        Ok(spans.into_iter().map(request).collect())
    }

    /// The range that a new backfill must leave to this request. If the new range includes the
    /// point that this backfill has reached, it counts as a repeat of it, and also leaves out what
    /// this one has already run.
    fn covered_in(&self, [from, until]: [Timestamp; 2]) -> Option<[Timestamp; 2]> {
        if self.origin == Origin::Rerun {
            return Some([self.scheduled_at; 2]);
        }
        let since = self.since.filter(|_| (from..=until).contains(&self.scheduled_at));
        Some([since.unwrap_or(self.scheduled_at), self.until?])
    }
}

impl BackfillPlan {
    /// Counts the rounds of the backfills among `requests`. The snapshot must have the task's
    /// calendar.
    #[doc(hidden)]
    pub fn of(task: &TaskRow, requests: &[Request], snapshot: &Snapshot) -> Result<Self, Invalid> {
        let mut plan = Self { rounds: 0, first: None, last: None, zone: task.zone()? };
        let find = |name| {
            let found = snapshot.calendars.get(&name).and_then(Option::as_ref);
            found.ok_or_else(|| Invalid::unknown_calendar(&name))
        };
        let calendar = task.options()?.calendar.map(find).transpose()?;
        let Some(recurrence) = task.recurrence()? else { return Ok(plan) };
        for request in requests {
            let Some(until) = request.until else { continue };
            count::add(&mut plan, &recurrence, calendar, [request.scheduled_at, until]);
        }
        Ok(plan)
    }

    /// Describes the plan, with times in the task's zone.
    #[doc(hidden)]
    pub fn sentence(&self) -> Sentence {
        let local = |time: Timestamp| {
            let offset = self.zone.to_offset(time);
            let text = time.display_with_offset(offset).to_string().replacen('T', " ", 1);
            let (clock, offset) = text.split_at(text.len() - "+00:00".len());
            format!("{clock} {offset}")
        };
        match self.first.map(local).zip(self.last.map(local)) {
            None => say!("No rounds: each fire time is on a day off, or is going to run already."),
            Some((time, _)) if self.rounds == 1 => say!("1 round, for {time}.", time = time),
            Some((first, last)) => say!(
                "{count} rounds, from {first} to {last}.",
                count = self.rounds,
                first = first,
                last = last
            ),
        }
    }

    #[doc(hidden)]
    pub fn check(&self, limit: Option<u64>) -> Result<(), Invalid> {
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        let rounds = self.rounds;
        if rounds <= limit {
            return Ok(());
        }
        let plan = self.sentence();
        let cause =
            format!("is {limit}, and the range has {plan} If you mean that, give {rounds}.");
        Err(Invalid::new("limit", cause))
    }
}
