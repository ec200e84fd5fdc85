//! The queries of `taskbell doctor`. None of them changes the app's own rows.

use jiff::Timestamp;
use taskbell_core::run::history::Entry;
use taskbell_core::run::{Run, RunKey};

use super::AdminStore;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task_history, task_run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    /// Locking rows, for which PostgreSQL requires UPDATE on some column.
    Lock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Granted,
    Denied,
    NoTable,
    /// The database rejects writes from this account, for example because it is a replica.
    ReadOnly,
}

impl AdminStore {
    pub async fn ping(&self) -> Result<()> {
        self.db.with_connection(async |db| db.script("SELECT 1").await.map(drop)).await
    }

    pub async fn now(&self) -> Result<Timestamp> {
        self.db.with_connection(async |db| Ok(db.moment().await?.now)).await
    }

    /// Returns the run and the latest history entry of a ping task, which has one shard.
    pub async fn locate_ping(&self, task_id: &str) -> Result<(Option<Run>, Option<Entry>)> {
        self.db
            .with_connection(async |db| {
                let key = RunKey { task_id: task_id.to_owned(), shard: 0 };
                let run = task_run::by_keys(db, vec![&key], Locking::None).await?.remove(&key);
                let sql = Sql::new(format!(
                    "SELECT {entry_columns} FROM TaskHistory AS h WHERE h.taskId = ? ORDER BY \
                     h.id DESC LIMIT 1",
                    entry_columns = task_history::columns(db)
                ));
                let last = db.select(sql.bind(key.task_id)).await?.pop();
                Ok((run, last.map(|mut row| row.entry()).transpose()?))
            })
            .await
    }

    /// Deletes a ping task. Its history stays if the account may not delete history.
    pub async fn delete_ping(&self, task_id: &str) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let delete = |from| Sql::new(format!("DELETE FROM {from} = ?")).bind(task_id);
                db.write(delete("Task WHERE id")).await?;
                db.write(delete("TaskRun WHERE taskId")).await?;
                let _ = db.write(delete("TaskHistory WHERE taskId")).await;
                Ok(())
            })
            .await
    }

    pub async fn delete_worker(&self, id: &str) -> Result<()> {
        let sql = Sql::new("DELETE FROM TaskWorker WHERE id = ?").bind(id);
        self.db.with_connection(async |db| db.write(sql).await.map(drop)).await
    }
}
