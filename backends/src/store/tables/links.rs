//! `TaskLink`: the `after` option, turned round so that a round's end can find who waits for it.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use taskbell_core::chain::News;
use taskbell_core::rules::{self, Ancestry, Changes, LinkEvent, LinkState, Recording, RoundEnd};
use taskbell_core::run::Origin;
use taskbell_core::task::definition::check_id_end;
use taskbell_core::task::status::{INVALID, WAITING};
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use super::rounds::recheck_waiting;
use super::{Reading, Row, distinct};
use crate::db::batch::Kind::{Int, TaskId};
use crate::db::batch::{Column, Table};
use crate::db::engine::Locking;
use crate::db::writes::cells;
use crate::db::{Db, Sql, utc};
use crate::store::tables::rounds;
use crate::store::{AdminStore, Result, tables};

const PARENT: Column = Column("parentId", TaskId);

const LINKS: Table = Table {
    name: "TaskLink",
    key: &[PARENT, Column("childId", TaskId), Column("ordinal", Int)],
    values: &["options", "state", "succeeded", "fresh", "news", "linkedAt"],
};

/// The first link keeps a copy of the options that it was made from, to show when they change.
pub(crate) fn options_seen(task: &TaskRow, ordinal: usize) -> Option<String> {
    task.options.clone().filter(|_| ordinal == 0)
}

pub(crate) fn unlink(task_id: &str) -> Sql {
    Sql::new("DELETE FROM TaskLink WHERE childId = ?").bind(task_id.to_owned())
}

impl Row {
    pub fn news(&mut self) -> Result<Vec<News>> {
        let text = self.optional_text()?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }
}

impl AdminStore {
    /// A few waiting tasks, each with a task in its `after` that does not exist or is invalid. Links
    /// that are new, or whose own task is gone or edited, are marked on the way to be looked at.
    pub async fn missing_parents(&self) -> Result<Vec<(String, String)>> {
        self.db
            .with_connection(async |db| {
                let is_stale = format!(
                    "(l.fresh = 0 AND (t.id IS NULL OR l.linkedAt IS NULL \
                     OR (l.ordinal = 0 AND NOT (l.options {} t.options))))",
                    db.engine.same(),
                );
                let sql = Sql::new(format!(
                    "SELECT l.childId, l.parentId, {is_stale} FROM TaskLink AS l \
                 LEFT JOIN Task AS t ON t.id = l.childId LEFT JOIN Task AS p ON p.id = l.parentId \
                 WHERE {is_stale} OR (l.fresh <> 1 AND t.status = {WAITING} AND l.state <> 'met' \
                     AND (p.id IS NULL OR p.status = {INVALID})) LIMIT 1000"
                ));
                let mut missing = Vec::new();
                for mut row in db.select(sql).await? {
                    match (row.text()?, row.text()?, row.flag()?) {
                        (child, parent, false) => missing.push((child, parent)),
                        (child, _, true) => {
                            let sql = Sql::new("UPDATE TaskLink SET fresh = 1 WHERE childId = ?");
                            db.write(sql.bind(child)).await?;
                        }
                    }
                }
                missing.truncate(10);
                Ok(missing)
            })
            .await
    }
}

/// Records these rounds, and tells the tasks that run after them. Says whether there are any.
pub(crate) async fn tell_links(db: &mut Db<'_>, ends: &[RoundEnd]) -> Result<bool> {
    let mut matched = 0;
    for (event, values) in [
        (Some(LinkEvent::Succeeded), &["succeeded", "fresh"][..]),
        (Some(LinkEvent::Failed), &["failed", "fresh"]),
        (Some(LinkEvent::Mended), &["mended", "fresh"]),
        (None, &["fresh"]),
    ] {
        let ids = ends.iter().filter(|end| end.event == event).map(|end| &end.task_id);
        let rows = distinct(ids.collect()).into_iter().map(|id| cells![id, 1, 1]).collect();
        matched += db.update_rows(&Table { key: &[PARENT], values, ..LINKS }, rows).await?;
    }
    let ends: Vec<_> = ends.iter().filter(|end| end.recording != Recording::Never).collect();
    let parents = if matched > 0 { add_news(db, &ends).await? } else { HashSet::new() };
    for end in ends {
        if end.recording == Recording::Always || parents.contains(&end.task_id) {
            rounds::record_end(db, end).await?;
        }
    }
    Ok(matched > 0)
}

/// Gives the ids of those that have children. Their links are locked already.
async fn add_news(db: &mut Db<'_>, ends: &[&RoundEnd]) -> Result<HashSet<String>> {
    let sql = format!(
        "SELECT j.parentId, l.childId, l.ordinal, l.news FROM {} {} TaskLink AS l {} \
         ON l.parentId = j.parentId",
        db.engine.batch(&[PARENT]),
        db.engine.join(),
        db.engine.force_index("PRIMARY"),
    );
    let ids = distinct(ends.iter().map(|end| &end.task_id).collect());
    let links = db.select_batch(sql, ids.into_iter().map(|id| json!([id])).collect()).await?;
    let (mut by_parent, mut rows) = (HashMap::<String, Vec<News>>::new(), Vec::new());
    for mut row in links {
        let (parent, child, ordinal) = (row.text()?, row.text()?, row.int::<u32>()?);
        if !by_parent.contains_key(&parent) {
            by_parent.insert(parent.clone(), news_of(db, &parent, ends).await?);
        }
        let news = [row.news()?, by_parent[&parent].clone()].concat();
        rows.push(cells![parent, child, ordinal, json!(news).to_string()]);
    }
    db.update_rows(&Table { values: &["news"], ..LINKS }, rows).await?;
    Ok(by_parent.into_keys().collect())
}

async fn news_of(db: &mut Db<'_>, parent: &str, ends: &[&RoundEnd]) -> Result<Vec<News>> {
    let mut news = Vec::new();
    for end in ends.iter().filter(|end| end.task_id == parent) {
        if !rounds::has_no_downstream(db, end).await? {
            let is_backfill = end.origin == Origin::Backfill;
            news.push(News { scheduled_at: end.scheduled_at, is_backfill });
        }
    }
    Ok(news)
}

/// Ties a locked task to its parents, unless one of them is locked just now.
pub(crate) async fn link(
    db: &mut Db<'_>,
    task: &TaskRow,
    parents: &[String],
    at: Moment,
    changes: &mut Changes,
) -> Result<()> {
    if let Some(fault) = cycle(db, &task.id, parents).await? {
        changes.invalidate(task, &fault, at.now);
        return Ok(());
    }
    // Locked, so that a parent which is ending now is seen either as done or by its new link.
    let ids = || parents.iter().map(String::as_str).collect();
    let locked = tables::tasks(db, ids(), Reading::WithoutData, Locking::Skip).await?;
    if locked.len() < tables::tasks(db, ids(), Reading::WithoutData, Locking::None).await?.len() {
        return Ok(());
    }
    // An edit of the task must not lose a period.
    let sql = "SELECT parentId, news, CAST(linkedAt AS CHAR), \
               state = 'met' OR succeeded = 1 OR mended = 1 FROM TaskLink WHERE childId = ?";
    let mut kept = HashMap::new();
    for mut row in db.select(Sql::new(sql).bind(task.id.clone())).await? {
        kept.insert(row.text()?, (row.optional_text()?, row.optional_time()?, row.flag()?));
    }
    if kept.keys().any(|id| !parents.contains(id)) {
        db.write(recheck_waiting(&task.id)).await?;
    }
    db.write(unlink(&task.id)).await?;
    let links = parents.iter().enumerate().map(|(ordinal, id)| {
        let parent = locked.get(id).filter(|it| it.progress.round > 0);
        let is_done = parent.is_some_and(TaskRow::has_succeeded_for_good);
        // Its rounds so far are recorded when a server first looks at the link.
        let has_past = parent.is_some_and(|it| it.is_recurring() || it.has_parents());
        let (news, linked_at, was_met) =
            kept.get(id).cloned().unwrap_or((None, (!has_past).then_some(at.now), false));
        // A one-shot parent that is not done has been set to run again.
        let is_met =
            is_done || (was_met && parent.is_some_and(|it| !it.progress.has_ended() && has_past));
        let is_fresh = is_met || linked_at.is_none() || !kept.is_empty();
        cells![
            id,
            task.id,
            ordinal,
            options_seen(task, ordinal),
            LinkState::Unmet,
            u8::from(is_met),
            u8::from(is_fresh),
            news,
            linked_at.map(utc),
        ]
    });
    db.insert_rows(&LINKS, links.collect()).await?;
    rules::await_parents(task, changes);
    Ok(())
}

pub(crate) async fn refuse_cycle(db: &mut Db<'_>, task: &TaskRow) -> Result<()> {
    let parents = task.options()?.after.unwrap_or_default();
    if let Some(parent) = parents.iter().find(|id| check_id_end(id).is_err()) {
        let cause = format!("after: {parent:?} must not end in a space");
        return Err(Invalid::new("options", cause).into());
    }
    cycle(db, &task.id, &parents).await?.map_or(Ok(()), |fault| Err(fault.into()))
}

async fn cycle(db: &mut Db<'_>, task_id: &str, parents: &[String]) -> Result<Option<Invalid>> {
    let mut ancestry = Ancestry::of(task_id, parents);
    while !ancestry.wanted.is_empty() {
        let ids = ancestry.wanted.iter().map(|(id, _)| id.as_str()).collect();
        let found = tables::tasks(db, ids, Reading::WithoutData, Locking::None).await?;
        if let Err(fault) = ancestry.visit(&found) {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}
