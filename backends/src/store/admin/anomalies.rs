//! Finds tasks that can never run as they are configured.

use taskbell_core::task::status::{INVALID, WAITING};

use super::AdminStore;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task::lanes;
use crate::store::tables::task::lanes::{OPEN_LANE, UNKNOWN_STATUS_LANE};

const MAX_EXAMPLES: usize = 10;

impl AdminStore {
    /// Returns a few `(child, parent)` ids where the child is waiting and the parent in its `after`
    /// is missing or invalid. It also flags links for a recheck if they are new, or if their child
    /// was deleted or edited.
    pub async fn missing_parents(&self) -> Result<Vec<(String, String)>> {
        self.db
            .with_connection(async |db| {
                let is_stale = format!(
                    "(l.fresh = 0 AND (t.id IS NULL OR l.linkedAt IS NULL \
                     OR (l.ordinal = 0 AND NOT (l.options {} t.options))))",
                    db.engine.null_safe_equals(),
                );
                let sql = Sql::new(format!(
                    "SELECT l.childId, l.parentId, {is_stale} FROM TaskLink AS l LEFT JOIN Task \
                     AS t ON t.id = l.childId LEFT JOIN Task AS p ON p.id = l.parentId WHERE \
                     {is_stale} OR (l.fresh <> 1 AND t.status = {WAITING} AND l.state <> 'met' \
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
                missing.truncate(MAX_EXAMPLES);
                Ok(missing)
            })
            .await
    }

    /// Returns the id and status of a few tasks whose status Taskbell does not recognize.
    pub async fn unknown_statuses(&self) -> Result<Vec<(String, i64)>> {
        self.db
            .with_connection(async |db| {
                let tasks = lanes::tasks_by_time(db);
                let open = format!("lane = {OPEN_LANE} AND status");
                let parts = [
                    format!("lane = {UNKNOWN_STATUS_LANE}"),
                    format!("{open} < {WAITING}"),
                    format!("{open} > {INVALID}"),
                ];
                let select = |part| {
                    format!("SELECT id, status FROM {tasks} WHERE {part} LIMIT {MAX_EXAMPLES}")
                };
                let mut rows = db.script(parts.map(select).join("; ")).await?;
                rows.iter_mut().map(|row| Ok((row.text()?, row.int()?))).collect()
            })
            .await
    }
}
