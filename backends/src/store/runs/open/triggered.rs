//! Opening the rounds of tasks that run after others.
//!
//! Finishing a parent only marks its links. A server then checks each marked child with its row
//! locked, so parents that end at the same time are all seen.

use jiff::Timestamp;
use taskbell_core::chain::{Chain, EndedRound, Pending, RECENT_ROUNDS};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::{self, Changes, Child, Link, LinkEvent, LinkState, Triggered};
use taskbell_core::task::TaskRow;
use taskbell_core::task::status::DONE;
use uuid::Uuid;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::record::{TableRow, record};
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::runs::RunStore;
use crate::store::runs::committed::Committed;
use crate::store::tables::task::Reading;
use crate::store::tables::task_link::{FRESH_LINKS, options_seen, unlink};
use crate::store::tables::task_round::{drop_pending, replacement};
use crate::store::tables::{chains, snapshot, task, task_round, task_run};

/// A task's links, locked.
struct Links {
    links: Vec<Link>,
    /// The parents whose links have not been checked before.
    new_parents: Vec<String>,
    has_parent_event: bool,
}

record! {
    /// What a parent has done since its child last checked the link.
    struct LinkEventsRow in "TaskLink" {
        read_only {
            parent: String = "parentId",
            state: LinkState = "state",
            succeeded: bool = "succeeded",
            failed: bool = "failed",
            recovered: bool = "mended",
            is_new: bool = "linkedAt IS NULL",
        }
    }
}

impl RunStore {
    pub(crate) async fn triggered_tasks(&self) -> Result<Vec<String>> {
        let sql = Sql::new(format!("SELECT DISTINCT l.childId {FRESH_LINKS}"));
        self.db
            .with_connection(async |db| db.select(sql).await)
            .await?
            .iter_mut()
            .map(|row| row.text())
            .collect()
    }

    /// Opens a round for each task whose parents have all succeeded. The returned flag is true if
    /// any task's links or periods were updated.
    pub(crate) async fn open_triggered(&self, task_ids: &[String]) -> Result<(Committed, bool)> {
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin_for_opening(db).await?;
                let ids = task_ids.iter().map(String::as_str).collect();
                let tasks = task::by_ids(db, ids, Reading::Whole, Locking::Skip).await?;
                let mut changes = Changes::default();
                let mut writes = Vec::new();
                for id in task_ids {
                    let Some(links) = lock_links(db, id).await? else { continue };
                    let statements = match tasks.get(id) {
                        Some(task) if rules::ignores_parents(task, snapshot.at) => {
                            rules::stop_awaiting_parents(task, &mut changes);
                            vec![unlink(id), drop_pending(id)]
                        }
                        Some(task) => trigger(db, task, links, &snapshot, &mut changes).await?,
                        None if is_gone(db, id).await? => vec![unlink(id), drop_pending(id)],
                        None => continue,
                    };
                    writes.push((tasks.get(id).map_or(id, |task| &task.id).clone(), statements));
                }
                let written =
                    self.writer.write_with_statements(db, changes, writes, snapshot.at).await?;
                db.commit().await?;
                Ok(written)
            })
            .await
    }
}

async fn is_gone(db: &mut Db<'_>, id: &str) -> Result<bool> {
    Ok(task::by_ids(db, vec![id], Reading::WithoutData, Locking::None).await?.is_empty())
}

/// Runs the trigger rule for one child. Returns the statements to run if its changes are written.
async fn trigger(
    db: &mut Db<'_>,
    task: &TaskRow,
    Links { mut links, new_parents, has_parent_event }: Links,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Result<Vec<Sql>> {
    let at = snapshot.at;
    for link in links.iter_mut().filter(|link| new_parents.contains(&link.parent)) {
        if !record_past_rounds(db, link, at.now).await? {
            return Ok(Vec::new());
        }
    }
    let ready = task_round::pending_periods(db, &task.id, Pending::Ready, RECENT_ROUNDS).await?;
    let parents = links.iter().map(|link| link.parent.clone()).collect();
    let mut members = chains::members(db, task, parents).await?;
    let mut ended_rounds = links.iter().flat_map(|link| &link.ended_rounds);
    if ended_rounds.any(|round| round.is_backfill) || ready.iter().any(|period| period.is_backfill)
    {
        chains::add_backfills(db, &mut members).await?;
    }
    let has_runs = task_run::exists_for(db, &task.id).await?;
    let round_id = Uuid::now_v7().to_string();
    let trigger = |chain: &Chain, changes: &mut Changes| {
        let child = Child { task, links: &links, ready: &ready, chain, has_runs };
        rules::trigger(&child, &round_id, snapshot, changes)
    };
    let mut chain = Chain::new(members, at);
    task_round::with_records(db, &mut chain, |chain| trigger(chain, &mut Changes::default()))
        .await?;
    let triggered = trigger(&chain, changes);

    let Triggered { records, opened, has_more, .. } = &triggered;
    // Write nothing for a task that is still waiting, so that the caller does not count it as
    // progress.
    if *has_more && !has_parent_event && records.is_empty() && opened.is_none() {
        return Ok(Vec::new());
    }
    let mut writes = link_updates(task, &links, &triggered, at.now);
    writes.extend(records.iter().flat_map(|record| replacement(&task.id, record, at.now)));
    if let Some(required) = opened {
        writes.extend(chains::follow(db, task, required).await?);
    }
    Ok(writes)
}

/// Records the rounds that a parent had before it was linked. If the link says that one of them
/// counts, the parent's latest success is used. Returns false if the parent's row is locked.
async fn record_past_rounds(db: &mut Db<'_>, link: &mut Link, now: Timestamp) -> Result<bool> {
    let id = link.parent.as_str();
    let Some(parent) =
        task::by_ids(db, vec![id], Reading::WithoutData, Locking::Skip).await?.remove(id)
    else {
        return is_gone(db, id).await;
    };
    if !parent.is_recurring() && !parent.has_parents() {
        return Ok(true);
    }
    let sql =
        Sql::new("SELECT 1 FROM TaskLink WHERE parentId = ? AND linkedAt IS NOT NULL LIMIT 1");
    if db.select(sql.bind(id)).await?.is_empty() {
        task_round::record_history(db, &parent, now).await?;
    }
    if link.state == LinkState::Met || link.events.iter().any(|event| *event != LinkEvent::Failed) {
        let time = chains::last_success(db, id.to_owned()).await?.scheduled_at;
        link.ended_rounds
            .extend(time.map(|scheduled_at| EndedRound { scheduled_at, is_backfill: false }));
    }
    Ok(true)
}

/// Locks and reads a child's links. Returns `None` if a finishing parent has locked one of them, or
/// another server has already processed them.
async fn lock_links(db: &mut Db<'_>, child: &str) -> Result<Option<Links>> {
    let (index, skip) =
        (db.engine.force_index("IX_TaskLink_child"), db.engine.locking(Locking::Skip));
    let sql = Sql::new(format!("SELECT fresh FROM TaskLink {index} WHERE childId = ? {skip}"));
    let mut locked = db.select(sql.bind(child)).await?;
    let marks = locked.iter_mut().map(|row| row.int()).collect::<Result<Vec<u8>>>()?;
    let sql = Sql::new(format!(
        "SELECT {}, l.news, p.status = {DONE} AND p.round > 0 FROM TaskLink AS l {index} \
         LEFT JOIN Task AS p ON p.id = l.parentId WHERE l.childId = ? ORDER BY l.ordinal",
        LinkEventsRow::select_list(db, "l.")
    ));
    let mut links = Vec::new();
    let mut new_parents = Vec::new();
    for mut row in db.select(sql.bind(child)).await? {
        let LinkEventsRow { parent, state, succeeded, failed, recovered, is_new } =
            LinkEventsRow::decode(&mut row)?;
        let ended_rounds = row.ended_rounds()?;
        let parent_is_done = row.flag()?;
        let events = [
            succeeded.then_some(LinkEvent::Succeeded),
            failed.then_some(LinkEvent::Failed),
            recovered.then_some(LinkEvent::Recovered),
        ];
        let events = events.into_iter().flatten().collect();
        if is_new {
            new_parents.push(parent.clone());
        }
        links.push(Link { parent, state, events, ended_rounds, parent_is_done });
    }
    let is_ours = links.len() == marks.len() && marks.iter().any(|mark| *mark != 0);
    Ok(is_ours.then(|| Links { links, new_parents, has_parent_event: marks.contains(&1) }))
}

/// Returns the statements that mark the links as checked and store their new states.
fn link_updates(task: &TaskRow, links: &[Link], triggered: &Triggered, now: Timestamp) -> Vec<Sql> {
    let sql = Sql::new(
        "UPDATE TaskLink SET fresh = ?, news = NULL, linkedAt = COALESCE(linkedAt, ?) \
         WHERE childId = ?",
    );
    let mut writes =
        vec![sql.bind(if triggered.has_more { 2 } else { 0 }).bind(now).bind(&task.id)];
    for (ordinal, (link, state)) in links.iter().zip(triggered.states.iter().flatten()).enumerate()
    {
        if ordinal == 0 || *state != link.state || !link.events.is_empty() {
            let sql = Sql::new(
                "UPDATE TaskLink SET options = ?, state = ?, \
                 succeeded = FALSE, failed = FALSE, mended = FALSE \
                 WHERE parentId = ? AND childId = ? AND ordinal = ?",
            );
            let sql = sql.bind(options_seen(task, ordinal)).bind(state);
            writes.push(sql.bind(&link.parent).bind(&task.id).bind(ordinal));
        }
    }
    writes
}
