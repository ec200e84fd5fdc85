//! A task as SQL.

use serde_json::Value;

use crate::chaos::record::Planned;
use crate::sql::column;

/// A row of `Task`.
pub struct Row {
    pub plan: Planned,
    pub task_type: &'static str,
    pub cron: Option<String>,
    pub script: Value,
    pub options: Value,
}

impl Row {
    /// Returns the rest of an `INSERT` or `REPLACE` statement for these rows, from `INTO` on.
    pub fn into_task<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
        let quoted = |text: Option<String>| text.map_or("NULL".into(), |text| format!("'{text}'"));
        let values = rows.into_iter().map(|Row { plan, task_type, cron, script, options }| {
            let (cron, group) = (quoted(cron.clone()), quoted(plan.group.clone()));
            let (id, due, mutex) = (&plan.id, column(plan.due), quoted(plan.mutex.clone()));
            format!("('{id}', '{task_type}', '{due}', {cron}, {mutex}, {group}, '{script}', '{options}')")
        });
        format!(
            "INTO Task (id, type, nextTriggerTime, cronString, mutexId, groupId, dataMap, options) \
             VALUES {}",
            values.collect::<Vec<_>>().join(", ")
        )
    }
}
