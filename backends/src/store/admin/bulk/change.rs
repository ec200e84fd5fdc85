//! Applies a bulk action's operation to a batch of locked tasks.

use taskbell_core::operation::Operation;
use taskbell_core::task::TaskRow;
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::error::ErrorClass;
use crate::store::controls::operations::{change_task, rerun};
use crate::store::{Result, StoreError};

const SAVEPOINT: &str = "bulk";

/// Whether a task changed, or why it could not.
type TaskResult = Result<bool, String>;

/// If a trigger or a constraint refuses a write, the tasks are tried again in halves, so that only
/// the one at fault is left out.
pub(super) async fn change_tasks(
    db: &mut Db<'_>,
    tasks: &[TaskRow],
    operation: &Operation,
    at: Moment,
) -> Result<Vec<TaskResult>> {
    db.savepoint(SAVEPOINT).await?;
    let error = match try_change(db, tasks, operation, at).await {
        Err(error) if is_about_a_task(&error) => error,
        other => return other,
    };
    db.rollback_to(SAVEPOINT).await?;
    if tasks.len() <= 1 {
        return Ok(vec![Err(error.to_string())]);
    }
    let (first, second) = tasks.split_at(tasks.len() / 2);
    let mut results = Box::pin(change_tasks(db, first, operation, at)).await?;
    results.extend(Box::pin(change_tasks(db, second, operation, at)).await?);
    Ok(results)
}

async fn try_change(
    db: &mut Db<'_>,
    tasks: &[TaskRow],
    operation: &Operation,
    at: Moment,
) -> Result<Vec<TaskResult>> {
    if let Operation::Rerun { round, from_start, .. } = *operation {
        let results = rerun::rerun(db, &Vec::from_iter(tasks), round, from_start, at).await?;
        return Ok(results
            .into_iter()
            .map(|result| result.map(|()| true).map_err(|invalid| invalid.to_string()))
            .collect());
    }
    let mut results = Vec::new();
    for task in tasks {
        let is_idle = task.progress.open.is_none() && !task.requested;
        if is_idle && matches!(operation, Operation::Cancel { .. }) {
            results.push(Ok(false));
            continue;
        }
        results.push(match change_task(db, task, operation, at).await {
            Err(StoreError::Invalid(invalid)) => Err(invalid.to_string()),
            other => Ok(other?.is_some()),
        });
    }
    Ok(results)
}

/// After any other error, the same batch may succeed later.
fn is_about_a_task(error: &StoreError) -> bool {
    let is_temporary = error.is_outage()
        || matches!(error.class(), ErrorClass::LockTimeout | ErrorClass::Deadlock);
    matches!(error, StoreError::Database(_) | StoreError::Corrupt(_)) && !is_temporary
}
