//! `TaskAudit`: a row for each change that an operator has made.

use jiff::Timestamp;
use serde_json::Value;
use taskbell_core::limits::{ERROR_CHARS, truncate};
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::record::{TableRow, record};
use crate::db::sql::Sql;
use crate::store::Result;

pub(crate) const ACTOR_CHARS: usize = 128;

record! {
    /// A row of `TaskAudit`.
    #[derive(Clone, Debug)]
    pub struct AuditEntry in "TaskAudit" {
        columns {
            at: Timestamp = "at",
            actor: String = "actor",
            action: String = "action",
            task: Option<String> = "taskId",
            /// A JSON object, truncated if it was too long.
            detail: String = "detail",
        }
    }
}

/// Adds an entry. `detail` must be a JSON object with an `action` key.
pub(crate) async fn add(
    db: &mut Db<'_>,
    actor: &str,
    task: Option<&str>,
    mut detail: Value,
    at: Moment,
) -> Result<()> {
    db.redacted_keys.get().hide_in_audit_detail(&mut detail);
    let action = detail.as_object_mut().and_then(|detail| detail.remove("action"));
    let entry = AuditEntry {
        at: at.now,
        actor: truncate(actor, ACTOR_CHARS).to_owned(),
        action: action.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned(),
        task: task.map(str::to_owned),
        detail: truncate(&detail.to_string(), ERROR_CHARS).to_owned(),
    };
    db.write(Sql::insert("TaskAudit", entry.into_columns())).await?;
    Ok(())
}
