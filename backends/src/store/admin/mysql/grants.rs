//! Checks what a MySQL account is allowed to do.

use crate::db::Db;
use crate::db::error::ErrorClass;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::admin::{Access, AdminStore, Privilege};

/// The account that a MySQL connection uses.
#[derive(Clone, Debug)]
pub struct Account {
    /// As `user@host`.
    pub name: String,
    pub database: String,
    pub is_mariadb: bool,
    pub may_kill_others: bool,
}

impl AdminStore {
    /// Returns the connection's account. Works only on MySQL.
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
                        .any(|privilege| global.contains(privilege));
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

    /// Tests a privilege with a statement that matches no row, because roles, wildcards and proxies
    /// make the grant tables unreliable. On SQLite, only `Select` can be tested.
    pub async fn access(&self, table: &'static str, privilege: Privilege) -> Result<Access> {
        self.db
            .with_connection(async |db| {
                let sql = match privilege {
                    Privilege::Select | Privilege::Lock => {
                        format!("SELECT 1 FROM {table} WHERE 1 = 0")
                    }
                    Privilege::Delete => format!("DELETE FROM {table} WHERE 1 = 0"),
                    Privilege::Update => {
                        format!(
                            "UPDATE {table} SET `{}` = NULL WHERE 1 = 0",
                            first_column(db, table).await?
                        )
                    }
                    Privilege::Insert => format!(
                        "INSERT INTO {table} (`{}`) SELECT NULL FROM DUAL WHERE 1 = 0",
                        first_column(db, table).await?
                    ),
                };
                let Err(error) = db.script(sql).await else { return Ok(Access::Granted) };
                match error.class() {
                    ErrorClass::MissingTable => Ok(Access::NoTable),
                    ErrorClass::Denied => Ok(Access::Denied),
                    ErrorClass::ReadOnly | ErrorClass::Forbidden => Ok(Access::ReadOnly),
                    // The INSERT omits columns that have no default. MySQL checks that only after
                    // the grants.
                    ErrorClass::MissingValue => Ok(Access::Granted),
                    _ => Err(error),
                }
            })
            .await
    }
}

/// Returns the table's first column, or `id` if the account can see none. The fallback is safe,
/// because MySQL denies such an account before it resolves column names.
async fn first_column(db: &mut Db<'_>, table: &str) -> Result<String> {
    let sql = Sql::new(
        "SELECT column_name FROM information_schema.columns \
         WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position LIMIT 1",
    );
    let found = db.select(sql.bind(table)).await?.pop();
    Ok(found.map_or(Ok("id".into()), |mut row| row.text())?.replace('`', "``"))
}
