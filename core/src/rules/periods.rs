//! A task whose parents have planned times runs once for each period.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::links::{Link, skip_note};
use super::{Changes, RoundEnd};
use crate::chain::{Chain, Pending, Period, Record, RequiredRound, RoundOutcome};
use crate::run::Origin;
use crate::run::history::{Entry, Outcome};
use crate::task::TaskRow;

/// How long a backfilled period with several parents waits before it opens. Parents are backfilled
/// one by one, and a quick round may end before the next parent's backfill is requested.
const BACKFILL_DELAY: SignedDuration = SignedDuration::from_secs(3);

/// The task's records that this transaction has changed.
pub(super) type Changed = BTreeMap<Timestamp, Record>;

/// Updates each period that the parents' newly ended rounds belong to.
pub(super) fn apply_ended_rounds(
    task: &TaskRow,
    links: &[Link],
    chain: &Chain,
    now: Timestamp,
    changes: &mut Changes,
) -> Changed {
    let mut periods = BTreeMap::<Timestamp, (Period, bool)>::new();
    for link in links {
        for round in &link.ended_rounds {
            for period in chain.periods_of(&task.id, &link.parent, round.scheduled_at) {
                periods.entry(period.time).or_insert((period, false)).1 |= round.is_backfill;
            }
        }
    }
    let mut changed = Changed::new();
    for (time, (period, is_backfill)) in periods {
        let new = Record { scheduled_at: time, is_manual: period.is_manual, ..Record::default() };
        let mut record = chain.records.get(&task.id, time).unwrap_or(new);
        let required = chain.required_rounds(&task.id, period);
        let is_complete = required.iter().all(RequiredRound::has_succeeded);
        let is_pending = matches!(record.pending, Some(Pending::Waiting | Pending::Ready));
        let has_run = record.round.is_some() && !is_pending && !is_backfill;
        // A manual run's period is dropped if it is incomplete, because the other parents will
        // never run for that time.
        if has_run || (period.is_manual && !is_complete) {
            continue;
        }
        record.changed_at = now;
        record.is_backfill = is_backfill || (record.is_backfill && is_pending);
        record.pending = Some(if is_complete { Pending::Ready } else { Pending::Waiting });
        let failed =
            required.iter().find(|round| round.outcome().is_some() && !round.has_succeeded());
        if let Some(failed) = failed.filter(|_| record.outcome.is_none() || is_backfill) {
            skip(task, &mut record, failed, now, changes);
        }
        changed.insert(time, record);
    }
    changed
}

/// Records that the period was skipped. It keeps waiting, because a rerun or a backfill of the
/// parent can still complete it.
fn skip(
    task: &TaskRow,
    record: &mut Record,
    failed: &RequiredRound,
    now: Timestamp,
    changes: &mut Changes,
) {
    changes.history.push(Entry {
        note: Some(skip_note(&failed.task_id, failed.outcome() == Some(RoundOutcome::Failed))),
        scheduled_at: Some(record.scheduled_at),
        ..Entry::of_task(task, Outcome::Skipped, now)
    });
    if record.round.is_none() {
        record.outcome = Some(RoundOutcome::Skipped);
        let origin = if record.is_backfill { Origin::Backfill } else { Origin::Parents };
        changes.round_ends.push(RoundEnd::skipped(task, record.scheduled_at, origin));
    }
}

/// The periods that are ready, in the order that they run in: backfills last, and oldest first.
pub(super) fn ready(stored: &[Record], changed: &Changed) -> Vec<Record> {
    let unchanged = stored.iter().filter(|record| !changed.contains_key(&record.scheduled_at));
    let mut ready: Vec<_> = unchanged.chain(changed.values()).copied().collect();
    ready.retain(|record| record.pending == Some(Pending::Ready));
    ready.sort_by_key(|record| (record.is_backfill, record.scheduled_at));
    ready
}

/// Returns the first of the `ready` periods that can open now, with its parents' rounds.
pub(super) fn next_to_open(
    task: &TaskRow,
    ready: &[Record],
    chain: &Chain,
    now: Timestamp,
    changed: &mut Changed,
) -> Option<(Record, Vec<RequiredRound>)> {
    for record in ready {
        let period = Period { time: record.scheduled_at, is_manual: record.is_manual };
        let time = chain.current_time(&task.id, period);
        if time != Some(period.time) {
            changed.insert(period.time, Record { pending: None, ..*record });
            let stored = |time| changed.get(&time).copied().or(chain.records.get(&task.id, time));
            if let Some(time) =
                time.filter(|time| stored(*time).is_none_or(|existing| existing.round.is_none()))
            {
                changed.insert(time, Record { scheduled_at: time, round: None, ..*record });
            }
            continue;
        }
        let required = chain.required_rounds(&task.id, period);
        // A parent may have been added, or have failed in a backfill, since it became ready.
        if !required.iter().all(RequiredRound::has_succeeded) {
            changed.insert(period.time, Record { pending: Some(Pending::Waiting), ..*record });
            continue;
        }
        let is_too_soon =
            required.len() > 1 && now.duration_since(record.changed_at).abs() < BACKFILL_DELAY;
        if !record.is_backfill || !(is_too_soon || chain.awaits_backfill(&task.id, period)) {
            return Some((*record, required));
        }
    }
    None
}
