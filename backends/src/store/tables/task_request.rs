//! `TaskRequest`: the extra rounds that operators have asked for, until those rounds end.

#[cfg(feature = "scheduler")]
use std::collections::HashMap;

use taskbell_core::run::request::Request;
use taskbell_core::task::TaskRow;

use crate::db::Db;
use crate::db::batch::{Table, listed};
#[cfg(feature = "scheduler")]
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::{Json, cells};
use crate::store::Result;

const REQUESTS: Table =
    Table { name: "TaskRequest", key: &[], values: &["taskId", "roundId", "request"] };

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
    add_all(db, &[(task, request.clone())], round_id).await
}

/// Like [`add`], for several tasks.
pub(crate) async fn add_all(
    db: &mut Db<'_>,
    requests: &[(&TaskRow, Request)],
    round_id: Option<&str>,
) -> Result<()> {
    let first = requests.iter().filter(|(task, _)| !task.requested);
    let ids = listed(first, |(task, _)| db.literal(&task.id));
    if !ids.is_empty() {
        // Any existing requests belong to an earlier task that had the same id.
        let sql = format!(
            "SELECT id FROM TaskRequest {} WHERE taskId IN ({ids}); UPDATE Task {} SET requested = TRUE WHERE id IN ({ids})",
            db.engine.force_index("IX_TaskRequest_task"),
            db.engine.force_index("PRIMARY"),
        );
        for mut row in db.script(sql).await? {
            db.write(Sql::new("DELETE FROM TaskRequest WHERE id = ?").bind(row.int::<u64>()?))
                .await?;
        }
    }
    let rows = requests.iter().map(|(task, request)| cells![task.id, round_id, Json(request)]);
    db.insert_rows(&REQUESTS, rows.collect()).await
}

/// Returns each task's requests in order, as rows whose next columns are the id, the round's id and
/// the request.
#[cfg(feature = "scheduler")]
pub(crate) async fn of_tasks(db: &mut Db<'_>, ids: &[&str]) -> Result<HashMap<String, Vec<Row>>> {
    let sql = format!(
        "SELECT j.taskId, q.id, q.roundId, q.request FROM {} ORDER BY j.taskId, q.id",
        of_batch(db),
    );
    let mut requests = HashMap::<_, Vec<_>>::new();
    for mut row in db.select_batch(sql, ids.iter().map(|id| cells![id]).collect()).await? {
        requests.entry(row.text()?).or_default().push(row);
    }
    Ok(requests)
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

#[cfg(feature = "scheduler")]
pub(crate) fn insertion(task_id: &str, request: &Request) -> Sql {
    Sql::new("INSERT INTO TaskRequest (taskId, request) VALUES (?, ?)")
        .bind(task_id)
        .bind(Json(request))
}

/// A FROM clause: a batch of task ids, and their requests as `q`.
pub(crate) fn of_batch(db: &Db<'_>) -> String {
    format!(
        "{} {} TaskRequest AS q {} ON {}",
        db.engine.batch(&[super::TASK_ID]),
        db.engine.ordered_join(),
        db.engine.force_index("IX_TaskRequest_task"),
        db.engine.matches_batch("q", "taskId"),
    )
}
