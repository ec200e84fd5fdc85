//! `TaskRequest`: the extra rounds that operators have asked for, until those rounds end.

use taskbell_core::run::request::Request;
use taskbell_core::task::TaskRow;

use crate::db::Db;
use crate::db::sql::{Sql, set};
use crate::db::value::Json;
use crate::store::Result;

/// The FROM and WHERE clauses for the requests (as `q`) whose task has no open round or was
/// deleted.
#[cfg(feature = "scheduler")]
pub(crate) const READY_REQUESTS: &str =
    "FROM TaskRequest AS q LEFT JOIN Task AS t ON t.id = q.taskId WHERE t.openRound IS NULL";

/// Stores a request. The caller has locked the task's row. Pass `round_id` if the request's round
/// is already open.
pub(crate) async fn add(
    db: &mut Db<'_>,
    task: &TaskRow,
    request: &Request,
    round_id: Option<&str>,
) -> Result<()> {
    if !task.requested {
        // Any existing requests belong to an earlier task that had the same id.
        delete(db, &task.id, "").await?;
        let sql = Sql::new("UPDATE Task SET requested = TRUE WHERE id = ?");
        db.write(sql.bind(&task.id)).await?;
    }
    db.write(insertion(&task.id, request, round_id)).await?;
    Ok(())
}

pub(crate) async fn delete(db: &mut Db<'_>, task_id: &str, filter: &str) -> Result<u64> {
    let sql = Sql::new(format!("DELETE FROM TaskRequest WHERE taskId = ? {filter}"));
    db.write(sql.bind(task_id)).await
}

/// The request that a round was opened for.
pub(crate) async fn of_round(
    db: &mut Db<'_>,
    task_id: &str,
    round_id: &str,
) -> Result<Option<Request>> {
    let sql = Sql::new("SELECT request FROM TaskRequest WHERE taskId = ? AND roundId = ?");
    let found = db.select(sql.bind(task_id).bind(round_id)).await?.pop();
    found.map(|mut row| row.json()).transpose()
}

pub(crate) fn insertion(task_id: &str, request: &Request, round_id: Option<&str>) -> Sql {
    Sql::insert(
        "TaskRequest",
        [set("taskId", task_id), set("roundId", round_id), set("request", Json(request))],
    )
}
