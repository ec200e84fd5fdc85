//! The order of the ordered tasks of one mutex, which is that of their INSERTs.

use std::collections::{HashMap, HashSet};

use taskbell_core::task::TaskRow;

use crate::db::Db;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::{TASK_ID, distinct};

/// For each of the tasks that is ordered and not done, returns the id of the first such task of its
/// mutex. That may be its own.
pub(crate) async fn first_tasks(
    db: &mut Db<'_>,
    ids: Vec<&str>,
) -> Result<HashMap<String, String>> {
    // The ORDER BY names both columns, so that every engine reads the index in order.
    let sql = format!(
        "SELECT j.taskId, (SELECT e.id FROM Task AS e {} WHERE e.orderKey = t.orderKey \
         ORDER BY e.orderKey, e.insertOrder LIMIT 1) FROM {} {} Task AS t {} ON t.id = j.taskId",
        db.engine.force_index("IX_Task_order"),
        db.engine.batch(&[TASK_ID]),
        db.engine.ordered_join(),
        db.engine.force_index("PRIMARY"),
    );
    let mut firsts = HashMap::new();
    for mut row in
        db.select_batch(sql, distinct(ids).into_iter().map(|id| cells![id]).collect()).await?
    {
        let id = row.text()?;
        firsts.extend(row.optional_text()?.map(|first| (id, first)));
    }
    Ok(firsts)
}

/// Returns the ids of those tasks that must wait for an earlier one.
pub(crate) async fn behind(db: &mut Db<'_>, tasks: Vec<&TaskRow>) -> Result<HashSet<String>> {
    let ordered = tasks.into_iter().filter(|task| task.is_ordered()).map(|task| task.id.as_str());
    let firsts = first_tasks(db, ordered.collect()).await?;
    Ok(firsts.into_iter().filter(|(id, first)| id != first).map(|(id, _)| id).collect())
}
