//! Searches the audit trail.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::Value;
use taskbell_core::admin::audit::AuditAction;
use taskbell_core::name::Name;

use super::AdminStore;
use super::page::Page;
use super::scan::{IdRange, Scan};
use super::terms::{Terms, containing, like};
use crate::db::Db;
use crate::db::record::TableRow;
use crate::store::Result;
use crate::store::tables::task_audit::AuditEntry;

const TASK_INDEX: &str = "IX_TaskAudit_task";
const ACTION_INDEX: &str = "IX_TaskAudit_action";
const MAX_HOLDS: usize = 500;
const MAX_BULKS: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub task: Option<String>,
    /// A part of the name.
    pub actor: Option<String>,
    pub action: Option<AuditAction>,
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
}

impl AdminStore {
    pub async fn audit_log(
        &self,
        filter: &AuditFilter,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<AuditEntry>> {
        self.db
            .with_connection(async |db| {
                let started = Instant::now();
                let ranges = IdRange::of_table(db, "TaskAudit").await?.windows();
                let of_task = match &filter.task {
                    Some(task) => changes_to(db, task).await?,
                    None => String::new(),
                };
                let terms = Terms::new(db)
                    .when(filter.task.is_some(), &of_task)
                    .and("h.action = ?", filter.action.map(AuditAction::as_str))
                    .and("h.at >= ?", filter.since)
                    .and("h.at < ?", filter.before)
                    .and(&like(db, "h.actor"), filter.actor.as_deref().map(containing))
                    .sql();
                let index = match (&filter.task, &filter.action) {
                    (Some(_), _) => TASK_INDEX,
                    (None, Some(_)) => ACTION_INDEX,
                    (None, None) => "PRIMARY",
                };
                let scan = Scan { table: "TaskAudit", index, terms, ranges, started };
                scan.page(db, cursor, limit, &AuditEntry::select_list(db, "h."), AuditEntry::decode)
                    .await
            })
            .await
    }
}

/// The condition on a task's own entries, and on those of the bulk actions that changed it.
async fn changes_to(db: &mut Db<'_>, task: &str) -> Result<String> {
    let task = db.literal(task);
    let sql = format!(
        "SELECT b.id FROM TaskBulk AS b {} TaskBulkItem AS i ON i.bulkId = b.id AND i.taskId = {task} \
         WHERE i.isChanged ORDER BY b.id DESC LIMIT {MAX_BULKS}",
        db.engine.ordered_join()
    );
    let mut terms = vec![format!("h.taskId = {task}")];
    for mut row in db.script(sql).await? {
        let start = db.literal(format!("{{\"bulk\":{},%", row.int::<u64>()?));
        terms.push(format!("(h.taskId IS NULL AND h.detail LIKE {start})"));
    }
    Ok(terms.join(" OR "))
}

/// When an operator last created or changed a task.
pub(super) async fn changed_at(db: &mut Db<'_>, task: &str) -> Result<Option<Timestamp>> {
    let terms = Terms::new(db).and("h.taskId = ?", Some(task)).sql();
    Ok(newest(db, TASK_INDEX, &terms, 1).await?.pop().map(|entry| entry.at))
}

/// Who paused a task at that time, alone or by a bulk action.
pub(super) async fn paused_by(
    db: &mut Db<'_>,
    task: &str,
    at: Timestamp,
) -> Result<Option<(String, Timestamp)>> {
    for task in [Some(task), None] {
        let terms = Terms::new(db).and("h.action = 'pause' AND h.at = ?", Some(at));
        let terms = terms.and("h.taskId = ?", task).when(task.is_none(), "h.taskId IS NULL").sql();
        if let Some(entry) = newest(db, TASK_INDEX, &terms, 1).await?.pop() {
            return Ok(Some((entry.actor, at)));
        }
    }
    Ok(None)
}

/// Who last put a type on hold, or the whole app, and when.
pub(super) async fn held_by(
    db: &mut Db<'_>,
    task_type: Option<&Name>,
) -> Result<Option<(String, Timestamp)>> {
    let is_its_hold = |entry: &AuditEntry| {
        let detail: Value = serde_json::from_str(&entry.detail).unwrap_or_default();
        detail["task_type"].as_str() == task_type.map(Name::as_str)
    };
    let holds = newest(db, ACTION_INDEX, "h.action = 'hold'", MAX_HOLDS).await?;
    Ok(holds.into_iter().find(is_its_hold).map(|entry| (entry.actor, entry.at)))
}

async fn newest(
    db: &mut Db<'_>,
    index: &str,
    terms: &str,
    limit: usize,
) -> Result<Vec<AuditEntry>> {
    let sql = format!(
        "SELECT {} FROM TaskAudit AS h {} WHERE {terms} ORDER BY h.id DESC LIMIT {limit}",
        AuditEntry::select_list(db, "h."),
        db.engine.force_index(index),
    );
    db.script(sql).await?.iter_mut().map(AuditEntry::decode).collect()
}
