//! `TaskLink`: the `after` option, turned round so that a task's success can find who waits for it.
//!
//! A finish only marks links. A server then looks at each marked task under its lock, so parents
//! that end together cannot miss each other.

use serde_json::json;
use taskbell_core::rules::{self, Ancestry, Changes, Link, Trigger};
use taskbell_core::task::status::{DONE, WAITING};
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;
use uuid::Uuid;

use super::batch::Kind::{Int, TaskId};
use super::batch::{Column, Table};
use super::engine::Locking;
use super::rows::Reading;
use super::session::{Db, Sql};
use super::{Applied, Result, Store};

/// Links, as `l`, that were met since their task was last looked at, if that could run or is gone.
pub(super) const FRESH_LINKS: &str = "FROM TaskLink AS l LEFT JOIN Task AS t ON t.id = l.childId \
    WHERE l.fresh = 1 AND t.openRound IS NULL AND COALESCE(t.status, 0) IN (0, 1, 3, 4)";

const MARKS: Table = Table {
    name: "TaskLink",
    key: &[Column("parentId", TaskId)],
    values: &[Column("met", Int), Column("fresh", Int)],
};

const LINKS: Table = Table {
    key: &[Column("parentId", TaskId), Column("childId", TaskId), Column("ordinal", Int)],
    ..MARKS
};

impl Store {
    pub(super) async fn triggered_tasks(&self) -> Result<Vec<String>> {
        let sql = Sql::new(format!("SELECT DISTINCT l.childId {FRESH_LINKS}"));
        self.step(async |db| db.select(sql).await).await?.iter_mut().map(|row| row.text()).collect()
    }

    /// Opens a round for each task whose parents have all succeeded. Says whether any was dealt with.
    pub(super) async fn open_triggered(&self, task_ids: &[String]) -> Result<(Applied, bool)> {
        self.step(async |db| {
            let scene = db.begin_opening().await?;
            let ids = || task_ids.iter().map(String::as_str).collect();
            let tasks = db.tasks(ids(), Reading::Whole, Locking::Skip).await?;
            let (mut changes, mut writes) = (Changes::default(), Vec::new());
            for id in task_ids {
                let Some(links) = db.lock_links(id).await? else { continue };
                let trigger = match tasks.get(id) {
                    Some(_) if db.has_runs(id).await? => Trigger::Waits,
                    Some(task) => rules::trigger(
                        task,
                        &links,
                        Uuid::now_v7().to_string(),
                        &scene,
                        &mut changes,
                    ),
                    None if db
                        .tasks(vec![id], Reading::WithoutData, Locking::None)
                        .await?
                        .is_empty() =>
                    {
                        Trigger::Outdated
                    }
                    None => Trigger::Waits,
                };
                let sql = match trigger {
                    Trigger::Fired => "UPDATE TaskLink SET met = 0, fresh = 0 WHERE childId = ?",
                    Trigger::Incomplete => "UPDATE TaskLink SET fresh = 0 WHERE childId = ?",
                    Trigger::Outdated => UNLINK,
                    Trigger::Waits => continue,
                };
                let id = tasks.get(id).map_or(id, |task| &task.id);
                writes.push((id.clone(), vec![Sql::new(sql).bind(id.clone())]));
            }
            db.apply_then_write(changes, writes, scene.at).await
        })
        .await
    }

    /// A few waiting tasks, each with a task in its `after` that does not exist. Links whose own
    /// task is gone are marked on the way, which has them removed.
    pub async fn missing_parents(&self) -> Result<Vec<(String, String)>> {
        self.step(async |db| {
            let sql = Sql::new(format!(
                "SELECT l.childId, l.parentId, t.id IS NULL FROM TaskLink AS l \
                 LEFT JOIN Task AS t ON t.id = l.childId LEFT JOIN Task AS p ON p.id = l.parentId \
                 WHERE t.id IS NULL OR (p.id IS NULL AND l.met = 0 AND t.status = {WAITING}) LIMIT 1000"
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

const UNLINK: &str = "DELETE FROM TaskLink WHERE childId = ?";

impl Db<'_> {
    /// Says whether any task waits for one of these.
    pub async fn meet_links(&mut self, succeeded: &[String]) -> Result<bool> {
        Ok(self
            .update_batch(&MARKS, succeeded.iter().map(|id| json!([id, 1, 1])).collect())
            .await?
            > 0)
    }

    /// Ties a locked task to its parents, unless one of them is locked just now.
    pub async fn link(
        &mut self,
        task: &TaskRow,
        parents: &[String],
        at: Moment,
        changes: &mut Changes,
    ) -> Result<()> {
        if let Some(fault) = self.cycle(&task.id, parents).await? {
            changes.invalidate(task, &fault, at.now);
            return Ok(());
        }
        // Locked, so that a parent which is ending now is seen either as done or by its new link.
        let ids = || parents.iter().map(String::as_str).collect();
        let locked = self.tasks(ids(), Reading::WithoutData, Locking::Skip).await?;
        if locked.len() < self.tasks(ids(), Reading::WithoutData, Locking::None).await?.len() {
            return Ok(());
        }
        self.write(Sql::new(UNLINK).bind(task.id.clone())).await?;
        let links = parents.iter().enumerate().map(|(ordinal, parent)| {
            let met = u8::from(locked.get(parent).is_some_and(|it| it.progress.status == DONE));
            json!([parent, task.id, ordinal, met, met])
        });
        self.insert_batch(&LINKS, links.collect()).await?;
        rules::await_parents(task, changes);
        Ok(())
    }

    pub async fn refuse_cycle(&mut self, task: &TaskRow) -> Result<()> {
        let parents = task.options()?.after.unwrap_or_default();
        self.cycle(&task.id, &parents).await?.map_or(Ok(()), |fault| Err(fault.into()))
    }

    async fn cycle(&mut self, task_id: &str, parents: &[String]) -> Result<Option<Invalid>> {
        let mut ancestry = Ancestry::of(task_id, parents);
        while !ancestry.wanted.is_empty() {
            let ids = ancestry.wanted.iter().map(|(id, _)| id.as_str()).collect();
            let found = self.tasks(ids, Reading::WithoutData, Locking::None).await?;
            if let Err(fault) = ancestry.visit(&found) {
                return Ok(Some(fault));
            }
        }
        Ok(None)
    }

    /// `None` if a parent's finish holds one of them, or another server has dealt with them.
    async fn lock_links(&mut self, child: &str) -> Result<Option<Vec<Link>>> {
        let (index, skip) =
            (self.engine.force_index("IX_TaskLink_child"), self.engine.locking(Locking::Skip));
        let sql = Sql::new(format!("SELECT fresh FROM TaskLink {index} WHERE childId = ? {skip}"));
        let mut locked = self.select(sql.bind(child.to_owned())).await?;
        let is_fresh = locked.iter_mut().any(|row| row.flag().unwrap_or(false));
        let sql = Sql::new(format!(
            "SELECT l.parentId, l.met, p.status = {DONE} FROM TaskLink AS l {index} \
             LEFT JOIN Task AS p ON p.id = l.parentId WHERE l.childId = ? ORDER BY l.ordinal"
        ));
        let mut links = Vec::new();
        for mut row in self.select(sql.bind(child.to_owned())).await? {
            links.push(Link { parent: row.text()?, met: row.flag()?, parent_is_done: row.flag()? });
        }
        Ok((is_fresh && links.len() == locked.len()).then_some(links))
    }
}
