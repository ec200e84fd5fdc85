//! Opening the rounds of tasks that run after others.
//!
//! A finish only marks links. A server then looks at each marked task under its lock, so parents
//! that end together cannot miss each other.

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
    /// The parents that it has not looked at before.
    new_parents: Vec<String>,
    has_news: bool,
}

record! {
    /// What a parent has done since its child last checked the link.
    struct LinkEventsRow in "TaskLink" {
        read_only {
            parent: String = "parentId",
            state: LinkState = "state",
            succeeded: bool = "succeeded",
            failed: bool = "failed",
            mended: bool = "mended",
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

    /// Opens a round for each task whose parents have all succeeded. Says whether any was dealt with.
    pub(crate) async fn open_triggered(&self, task_ids: &[String]) -> Result<(Committed, bool)> {
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin_for_opening(db).await?;
                let ids = task_ids.iter().map(String::as_str).collect();
                let tasks = task::by_ids(db, ids, Reading::Whole, Locking::Skip).await?;
                let (mut changes, mut writes) = (Changes::default(), Vec::new());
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
                    self.writer.write_with_extras(db, changes, writes, snapshot.at).await?;
                db.commit().await?;
                Ok(written)
            })
            .await
    }
}

async fn is_gone(db: &mut Db<'_>, id: &str) -> Result<bool> {
    Ok(task::by_ids(db, vec![id], Reading::WithoutData, Locking::None).await?.is_empty())
}

/// Gives what to write if the changes are applied.
async fn trigger(
    db: &mut Db<'_>,
    task: &TaskRow,
    Links { mut links, new_parents, has_news }: Links,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Result<Vec<Sql>> {
    let at = snapshot.at;
    for link in links.iter_mut().filter(|link| new_parents.contains(&link.parent)) {
        if !catch_up(db, link, at.now).await? {
            return Ok(Vec::new());
        }
    }
    let ready = task_round::pending_periods(db, &task.id, Pending::Ready, RECENT_ROUNDS).await?;
    let parents = links.iter().map(|link| link.parent.clone()).collect();
    let mut members = chains::members(db, task, parents).await?;
    let mut news = links.iter().flat_map(|link| &link.ended_rounds);
    if news.any(|it| it.is_backfill) || ready.iter().any(|it| it.is_backfill) {
        chains::add_backfills(db, &mut members).await?;
    }
    let (has_runs, round_id) =
        (task_run::exists_for(db, &task.id).await?, Uuid::now_v7().to_string());
    let trigger = |chain: &Chain, changes: &mut Changes| {
        let child = Child { task, links: &links, ready: &ready, chain, has_runs };
        rules::trigger(&child, &round_id, snapshot, changes)
    };
    let mut chain = Chain::new(members, at);
    task_round::with_records(db, &mut chain, |chain| trigger(chain, &mut Changes::default()))
        .await?;
    let triggered = trigger(&chain, changes);

    let Triggered { records, opened, has_more, .. } = &triggered;
    // A task that still waits must not count as work done.
    if *has_more && !has_news && records.is_empty() && opened.is_none() {
        return Ok(Vec::new());
    }
    let mut writes = settle(task, &links, &triggered, at.now);
    writes.extend(records.iter().flat_map(|record| replacement(&task.id, record, at.now)));
    if let Some(owed) = opened {
        writes.extend(chains::follow(db, task, owed).await?);
    }
    Ok(writes)
}

/// Records the rounds that a parent had before it was linked. If the link says that one of them
/// counts, that is its latest. False if the parent is locked just now.
async fn catch_up(db: &mut Db<'_>, link: &mut Link, now: Timestamp) -> Result<bool> {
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
    if link.state == LinkState::Met || link.events.iter().any(|it| *it != LinkEvent::Failed) {
        let time = chains::last_success(db, id.to_owned()).await?.scheduled_at;
        link.ended_rounds
            .extend(time.map(|scheduled_at| EndedRound { scheduled_at, is_backfill: false }));
    }
    Ok(true)
}

/// `None` if a parent's finish holds one of them, or another server has dealt with them.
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
    let (mut links, mut new_parents) = (Vec::new(), Vec::new());
    for mut row in db.select(sql.bind(child)).await? {
        let LinkEventsRow { parent, state, succeeded, failed, mended, is_new } =
            LinkEventsRow::decode(&mut row)?;
        let news = row.news()?;
        let parent_is_done = row.flag()?;
        let events = [
            succeeded.then_some(LinkEvent::Succeeded),
            failed.then_some(LinkEvent::Failed),
            mended.then_some(LinkEvent::Mended),
        ];
        let events = events.into_iter().flatten().collect();
        if is_new {
            new_parents.push(parent.clone());
        }
        links.push(Link { parent, state, events, ended_rounds: news, parent_is_done });
    }
    let is_ours = links.len() == marks.len() && marks.iter().any(|mark| *mark != 0);
    Ok(is_ours.then(|| Links { links, new_parents, has_news: marks.contains(&1) }))
}

/// What marks the links as looked at.
fn settle(task: &TaskRow, links: &[Link], triggered: &Triggered, now: Timestamp) -> Vec<Sql> {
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
