//! Deletes the rows of `TaskRate` that no longer delay a start, so that idle groups leave nothing.

use taskbell_core::name::Name;
use taskbell_core::rules::limits::interval;
use taskbell_core::time;

use super::QueueStore;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::{limit_usage, snapshot, task_rate};

const BATCH_ROWS: usize = 500;

impl QueueStore {
    pub async fn prune_rates(&self) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let mut after = String::new();
                let next_type = "SELECT type FROM TaskRate WHERE type > ? ORDER BY type LIMIT 1";
                while let Some(mut row) = db.select(Sql::new(next_type).bind(&after)).await?.pop() {
                    after = row.text()?;
                    let mut from = Some(String::new());
                    while let Some(subject) = from {
                        from = prune_batch(db, &Name::fold(&after), &subject).await?;
                    }
                }
                Ok(())
            })
            .await
    }
}

/// Prunes the type's rows from the subject `from` on. Returns where the next batch starts.
async fn prune_batch(db: &mut Db<'_>, task_type: &Name, from: &str) -> Result<Option<String>> {
    let snapshot = snapshot::begin(db).await?;
    let limit = snapshot.controls.limit(task_type);
    let mut subjects = Vec::new();
    let mut expired = Vec::new();
    if limit.is_none() || limit_usage::lock(db, task_type).await? {
        let limit = limit.unwrap_or_default();
        let sql = Sql::new(format!(
            "SELECT subject, lastStart FROM TaskRate WHERE type = ? AND subject >= ? \
             ORDER BY subject LIMIT {BATCH_ROWS}"
        ));
        for mut row in db.select(sql.bind(task_type).bind(from)).await? {
            let subject = row.text()?;
            let rate = if subject.is_empty() { limit.rate } else { limit.rate_per_group };
            let cutoff =
                rate.map(|rate| time::before(snapshot.at.now, interval(rate)).as_microsecond());
            if row.int::<i64>()? < cutoff.unwrap_or(i64::MAX) {
                expired.push(cells![task_type, subject]);
            }
            subjects.push(subject);
        }
    }
    db.delete_batch(&task_rate::TABLE, expired.into_iter().collect()).await?;
    db.commit().await?;
    Ok(subjects.into_iter().nth(BATCH_ROWS - 1))
}
