//! `TaskLink`: a row for each parent in a task's `after` option, so that a round that ends can find
//! the tasks that wait for it.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use taskbell_core::chain::EndedRound;
use taskbell_core::rules::{self, Ancestry, Changes, LinkEvent, LinkState, Recording, RoundEnd};
use taskbell_core::run::Origin;
use taskbell_core::task::definition::check_id_is_unambiguous;
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use super::task::Reading;
#[cfg(feature = "scheduler")]
use super::task_round::recheck_waiting;
use super::{distinct, task, task_round};
use crate::db::Db;
use crate::db::batch::{Column, Table};
use crate::db::engine::Locking;
use crate::db::record::{TableRow, record};
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::{Json, cells};
use crate::store::Result;

record! {
    /// The columns that a new link is written with.
    struct LinkRow in "TaskLink" {
        key {
            parent_id: String = "parentId" as TaskId,
            child_id: String = "childId" as TaskId,
            /// The parent's position in the child's `after`.
            ordinal: usize = "ordinal" as Int,
        }
        columns {
            options: Option<String> = "options",
            state: LinkState = "state",
            succeeded: bool = "succeeded",
            /// See [`FRESH_LINKS`].
            fresh: u8 = "fresh",
            ended_rounds: Option<String> = "news",
            linked_at: Option<Timestamp> = "linkedAt",
        }
    }
}

const PARENT: Column = LinkRow::TABLE.key[0];

/// The FROM and WHERE clauses for the links (as `l`) that a server must check. `fresh` is 1 after a
/// parent's round has ended; those links are read immediately, so that their `news` does not pile
/// up. It is 2 while the child has a round to open as soon as it can.
#[cfg(feature = "scheduler")]
pub(crate) const FRESH_LINKS: &str = "FROM TaskLink AS l LEFT JOIN Task AS t ON t.id = l.childId \
    WHERE l.fresh IN (1, 2) \
    AND (l.fresh = 1 OR (t.openRound IS NULL AND COALESCE(t.status, 0) IN (0, 1, 3, 4)))";

/// Returns the options to store on a link. The first link keeps a copy of the task's options, so
/// that an edit can be detected.
#[cfg(feature = "scheduler")]
pub(crate) fn options_seen(task: &TaskRow, ordinal: usize) -> Option<String> {
    task.options.clone().filter(|_| ordinal == 0)
}

#[cfg(feature = "scheduler")]
pub(crate) fn unlink(task_id: &str) -> Sql {
    Sql::new("DELETE FROM TaskLink WHERE childId = ?").bind(task_id)
}

impl Row {
    pub(crate) fn ended_rounds(&mut self) -> Result<Vec<EndedRound>> {
        let text = self.optional_text()?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }
}

/// Records the ends of these rounds, and marks the links to their children. Returns whether there
/// were any links.
pub(crate) async fn notify_children(db: &mut Db<'_>, ends: &[RoundEnd]) -> Result<bool> {
    let mut matched = 0;
    for (event, values) in [
        (Some(LinkEvent::Succeeded), &["succeeded", "fresh"][..]),
        (Some(LinkEvent::Failed), &["failed", "fresh"]),
        (Some(LinkEvent::Recovered), &["mended", "fresh"]),
        (None, &["fresh"]),
    ] {
        let ids = ends.iter().filter(|end| end.event == event).map(|end| &end.task_id);
        let marked = |id| if event.is_some() { cells![id, true, 1] } else { cells![id, 1] };
        let rows = distinct(ids.collect()).into_iter().map(marked).collect();
        matched +=
            db.update_rows(&Table { key: &[PARENT], values, ..LinkRow::TABLE }, rows).await?;
    }
    let ends: Vec<_> = ends.iter().filter(|end| end.recording != Recording::Never).collect();
    let parents = if matched > 0 { append_ended_rounds(db, &ends).await? } else { HashSet::new() };
    for end in ends {
        if end.recording == Recording::Always || parents.contains(&end.task_id) {
            task_round::record_end(db, end).await?;
        }
    }
    Ok(matched > 0)
}

/// Appends the ended rounds to each link's `news`, and returns the ids of the tasks that have
/// children. The links are already locked.
async fn append_ended_rounds(db: &mut Db<'_>, ends: &[&RoundEnd]) -> Result<HashSet<String>> {
    let sql = format!(
        "SELECT j.parentId, l.childId, l.ordinal, l.news FROM {} {} TaskLink AS l {} \
         ON l.parentId = j.parentId",
        db.engine.batch(&[PARENT]),
        db.engine.ordered_join(),
        db.engine.force_index("PRIMARY"),
    );
    let ids = distinct(ends.iter().map(|end| &end.task_id).collect());
    let links = db.select_batch(sql, ids.into_iter().map(|id| cells![id]).collect()).await?;
    let mut by_parent = HashMap::<String, Vec<EndedRound>>::new();
    let mut rows = Vec::new();
    for mut row in links {
        let (parent, child, ordinal) = (row.text()?, row.text()?, row.int::<u32>()?);
        if !by_parent.contains_key(&parent) {
            by_parent.insert(parent.clone(), ended_rounds_of(db, &parent, ends).await?);
        }
        let ended_rounds = [row.ended_rounds()?, by_parent[&parent].clone()].concat();
        rows.push(cells![parent, child, ordinal, Json(&ended_rounds)]);
    }
    db.update_rows(&Table { values: &["news"], ..LinkRow::TABLE }, rows).await?;
    Ok(by_parent.into_keys().collect())
}

async fn ended_rounds_of(
    db: &mut Db<'_>,
    parent: &str,
    ends: &[&RoundEnd],
) -> Result<Vec<EndedRound>> {
    let mut ended_rounds = Vec::new();
    for end in ends.iter().filter(|end| end.task_id == parent) {
        if !task_round::has_no_downstream(db, end).await? {
            let is_backfill = end.origin == Origin::Backfill;
            ended_rounds.push(EndedRound { scheduled_at: end.scheduled_at, is_backfill });
        }
    }
    Ok(ended_rounds)
}

/// Writes a locked task's links to its parents. Does nothing if another transaction has locked one
/// of the parents.
#[cfg(feature = "scheduler")]
pub(crate) async fn link(
    db: &mut Db<'_>,
    task: &TaskRow,
    parents: &[String],
    at: Moment,
    changes: &mut Changes,
) -> Result<()> {
    if let Some(fault) = find_cycle(db, &task.id, parents).await? {
        changes.invalidate(task, &fault, at.now);
        return Ok(());
    }
    // Lock the parents, so that one that is finishing now is either seen as done or sees its new
    // link.
    let ids = || parents.iter().map(String::as_str).collect();
    let locked = task::by_ids(db, ids(), Reading::WithoutData, Locking::Skip).await?;
    if locked.len() < task::by_ids(db, ids(), Reading::WithoutData, Locking::None).await?.len() {
        return Ok(());
    }
    // Keep the state of the existing links, so that editing the task does not lose a period.
    let sql = format!(
        "SELECT parentId, news, {linked_at}, \
               state = 'met' OR succeeded = TRUE OR mended = TRUE FROM TaskLink WHERE childId = ?",
        linked_at = db.engine.select_time("linkedAt")
    );
    let mut kept = HashMap::new();
    for mut row in db.select(Sql::new(sql).bind(&task.id)).await? {
        kept.insert(row.text()?, (row.optional_text()?, row.optional_time()?, row.flag()?));
    }
    if kept.keys().any(|id| !parents.contains(id)) {
        db.write(recheck_waiting(&task.id)).await?;
    }
    db.write(unlink(&task.id)).await?;
    let links = parents.iter().enumerate().map(|(ordinal, id)| {
        let parent = locked.get(id).filter(|parent| parent.progress.round > 0);
        let is_done = parent.is_some_and(TaskRow::has_succeeded_permanently);
        // The parent's earlier rounds are recorded when a server first checks the link.
        let has_past_rounds =
            parent.is_some_and(|parent| parent.is_recurring() || parent.has_parents());
        let (ended_rounds, linked_at, was_met) =
            kept.get(id).cloned().unwrap_or((None, (!has_past_rounds).then_some(at.now), false));
        // A one-shot parent that is not done has been set to run again.
        let is_met = is_done
            || (was_met
                && parent.is_some_and(|parent| !parent.progress.has_ended() && has_past_rounds));
        let is_fresh = is_met || linked_at.is_none() || !kept.is_empty();
        let row = LinkRow {
            parent_id: id.clone(),
            child_id: task.id.clone(),
            ordinal,
            options: options_seen(task, ordinal),
            state: LinkState::Unmet,
            succeeded: is_met,
            fresh: is_fresh.into(),
            ended_rounds,
            linked_at,
        };
        row.into_cells()
    });
    db.insert_rows(&LinkRow::TABLE, links.collect()).await?;
    rules::await_parents(task, changes);
    Ok(())
}

/// Fails if the task's `after` option has an invalid id or would form a cycle.
pub(crate) async fn check_parents(db: &mut Db<'_>, task: &TaskRow) -> Result<()> {
    let parents = task.options()?.after.unwrap_or_default();
    if let Some(parent) = parents.iter().find(|id| check_id_is_unambiguous(id).is_err()) {
        let cause = format!("after: {parent:?} must not end in a space");
        return Err(Invalid::new("options", cause).into());
    }
    find_cycle(db, &task.id, &parents).await?.map_or(Ok(()), |fault| Err(fault.into()))
}

async fn find_cycle(db: &mut Db<'_>, task_id: &str, parents: &[String]) -> Result<Option<Invalid>> {
    let mut ancestry = Ancestry::of(task_id, parents);
    while !ancestry.wanted.is_empty() {
        let ids = ancestry.wanted.iter().map(|(id, _)| id.as_str()).collect();
        let found = task::by_ids(db, ids, Reading::WithoutData, Locking::None).await?;
        if let Err(fault) = ancestry.visit(&found) {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}
