//! What `taskbell doctor` asks of a database. None of it changes the app's rows.

use jiff::Timestamp;
use taskbell_core::run::history::Entry;
use taskbell_core::run::{Run, RunKey};

use crate::db::engine::Locking;
use crate::db::{Db, Sql};
use crate::store::tables::history::ENTRY_COLUMNS;
use crate::store::{AdminStore, Result, StoreError, tables};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Granted,
    Denied,
    NoTable,
    /// The database takes no writes from this account, as a replica does not.
    ReadOnly,
}

/// Who a MySQL connection is.
#[derive(Clone, Debug)]
pub struct Account {
    /// As `user@host`.
    pub name: String,
    pub database: String,
    pub is_mariadb: bool,
    pub may_kill_others: bool,
}

impl AdminStore {
    pub async fn ping(&self) -> Result<()> {
        self.db.with_connection(async |db| db.script("SELECT 1").await.map(drop)).await
    }

    pub async fn now(&self) -> Result<Timestamp> {
        self.db.with_connection(async |db| Ok(db.moment().await?.now)).await
    }

    /// Only for MySQL.
    pub async fn account(&self) -> Result<Account> {
        self.db
            .with_connection(async |db| {
                let mut row = db.script_row("SELECT CURRENT_USER(), DATABASE(), VERSION()").await?;
                let (name, database, version) = (row.text()?, row.text()?, row.text()?);
                let mut may_kill_others = false;
                for mut row in db.script("SHOW GRANTS").await? {
                    let grant = row.text()?.replace('_', " ");
                    let global = grant.split_once(" ON *.* ").map_or("", |(global, _)| global);
                    may_kill_others |= ["ALL PRIVILEGES", "SUPER", "CONNECTION ADMIN"]
                        .iter()
                        .any(|it| global.contains(it));
                }
                Ok(Account {
                    name,
                    database,
                    is_mariadb: version.contains("MariaDB"),
                    may_kill_others,
                })
            })
            .await
    }

    /// Tries a statement that matches no row. Roles, wildcards and proxies make the grant tables
    /// a poor guide. On SQLite only `Select` can be tried.
    pub async fn access(&self, table: &'static str, privilege: Privilege) -> Result<Access> {
        self.db
            .with_connection(async |db| {
                let sql = match privilege {
                    Privilege::Select => format!("SELECT 1 FROM {table} WHERE 1 = 0"),
                    Privilege::Delete => format!("DELETE FROM {table} WHERE 1 = 0"),
                    Privilege::Update => {
                        format!(
                            "UPDATE {table} SET `{}` = NULL WHERE 1 = 0",
                            a_column(db, table).await?
                        )
                    }
                    Privilege::Insert => format!(
                        "INSERT INTO {table} (`{}`) SELECT NULL FROM DUAL WHERE 1 = 0",
                        a_column(db, table).await?
                    ),
                };
                match db.script(sql).await {
                    Ok(_) => Ok(Access::Granted),
                    Err(StoreError::Database(error)) => access_despite(error),
                    Err(error) => Err(error),
                }
            })
            .await
    }

    /// The run of a task that has one shard, or else how its last attempt ended.
    pub async fn locate_ping(&self, task_id: &str) -> Result<(Option<Run>, Option<Entry>)> {
        self.db
            .with_connection(async |db| {
                let key = RunKey { task_id: task_id.to_owned(), shard: 0 };
                let run = tables::runs(db, vec![&key], Locking::None).await?.remove(&key);
                let sql = Sql::new(format!(
                    "SELECT {ENTRY_COLUMNS} FROM TaskHistory AS h WHERE h.taskId = ? \
                 ORDER BY h.id DESC LIMIT 1"
                ));
                let last = db.select(sql.bind(key.task_id)).await?.pop();
                Ok((run, last.map(|mut row| row.entry()).transpose()?))
            })
            .await
    }

    /// Removes a ping. Its history stays if the account may not delete that.
    pub async fn forget_ping(&self, task_id: &str) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let delete =
                    |from| Sql::new(format!("DELETE FROM {from} = ?")).bind(task_id.to_owned());
                db.write(delete("Task WHERE id")).await?;
                db.write(delete("TaskRun WHERE taskId")).await?;
                let _ = db.write(delete("TaskHistory WHERE taskId")).await;
                Ok(())
            })
            .await
    }

    pub async fn forget_worker(&self, id: &str) -> Result<()> {
        let sql = Sql::new("DELETE FROM TaskWorker WHERE id = ?").bind(id.to_owned());
        self.db.with_connection(async |db| db.write(sql).await.map(drop)).await
    }
}

/// An account that sees no column is refused before any name is looked up.
async fn a_column(db: &mut Db<'_>, table: &str) -> Result<String> {
    let sql = Sql::new(
        "SELECT column_name FROM information_schema.columns \
         WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position LIMIT 1",
    );
    let found = db.select(sql.bind(table.to_owned())).await?.pop();
    Ok(found.map_or(Ok("id".into()), |mut row| row.text())?.replace('`', "``"))
}

fn access_despite(error: sqlx::Error) -> Result<Access> {
    if taskbell_migrations::is_missing_table(&error) {
        return Ok(Access::NoTable);
    }
    #[cfg(feature = "mysql")]
    if let Some(error) = error.as_database_error()
        && let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>()
    {
        match error.number() {
            1142 | 1143 => return Ok(Access::Denied),
            1290 | 1792 | 1836 => return Ok(Access::ReadOnly),
            // The INSERT leaves out columns with no default, which is noticed after the grants.
            1364 => return Ok(Access::Granted),
            _ => {}
        }
    }
    Err(error.into())
}
