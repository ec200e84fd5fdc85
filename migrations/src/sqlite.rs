//! The SQLite engine. All the migrations run in one transaction.

mod layout;

use async_trait::async_trait;
use jiff::tz::Offset;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, SqliteConnection};

use crate::catalog::TASK;
use crate::engine::{
    ConnectMode, Database, Dialect, ExactIds, ForeignKeyPlan, IdColumn, IdFix, quote_identifier,
    replace_into,
};
use crate::error::Error;
use crate::exact_ids::plan_column_fix;
use crate::layout::Layout;
use crate::settings::Settings;

const SQLITE_BUSY: i32 = 5;

pub const DIALECT: Dialect = Dialect {
    // WAL mode is stored in the file, and lets readers run alongside the writer. The other two
    // pragmas let a table be rebuilt without affecting the tables that refer to it.
    setup: "PRAGMA journal_mode = WAL;\nPRAGMA foreign_keys = OFF;\nPRAGMA legacy_alter_table = ON;",
    transaction: Some(("BEGIN IMMEDIATE;", "COMMIT;")),
    now: "strftime('%Y-%m-%d %H:%M:%f', 'now')",
    replace: replace_into,
    layout_query: layout::query,
    compare_layout: layout::compare,
    exact_ids: Some(ExactIds {
        quote: |text| format!("'{}'", text.replace('\'', "''").replace('\0', "'||char(0)||'")),
        id_fix,
    }),
    has_column_zone: true,
    size_query: |table| {
        format!(
            "SELECT COUNT(*), (SELECT SUM(pgsize) FROM dbstat WHERE name IN \
             (SELECT name FROM sqlite_master WHERE tbl_name = '{table}')) FROM {table}"
        )
    },
    is_busy,
};

fn id_fix(IdColumn { table, name, .. }: &IdColumn) -> IdFix {
    let differs = format!("t.id = x.{name} AND t.id <> x.{name} COLLATE BINARY");
    IdFix {
        select: format!("SELECT 1 FROM {table} AS x, Task AS t WHERE {differs} LIMIT 1"),
        update: format!(
            "UPDATE {table} AS x SET {name} = (SELECT id FROM Task WHERE id = x.{name})\n  \
             WHERE EXISTS (SELECT 1 FROM Task AS t WHERE {differs});"
        ),
    }
}

/// Fixes inexact ids in the user's foreign key columns. A foreign key uses the collation of
/// `Task.id`, so a row whose id is in another case would lose its task.
async fn fix_foreign_key_ids(
    db: &mut dyn Database,
    collation: &str,
) -> Result<ForeignKeyPlan, Error> {
    let sql = r#"SELECT t.name, k."from" FROM sqlite_master AS t, pragma_foreign_key_list(t.name) AS k
        WHERE t.type = 'table' AND lower(k."table") = 'task' AND lower(coalesce(k."to", 'id')) = 'id'"#;
    let mut foreign_keys = ForeignKeyPlan::default();
    for row in db.run(sql).await? {
        let [table, name] = [&row[0], &row[1]].map(|name| quote_identifier(name));
        let column = IdColumn { table: &table, name: &name, collation, compares_like_task: true };
        foreign_keys.before.extend(plan_column_fix(db, &column).await?);
    }
    Ok(foreign_keys)
}

/// Whether a SQLite statement did nothing because another connection had the write lock.
pub fn is_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<i32>().ok());
    code.is_some_and(|extended| extended & 0xff == SQLITE_BUSY)
}

/// Parses the part of a URL that follows `sqlite:`.
pub fn parse_url(rest: &str) -> Result<SqliteConnectOptions, String> {
    let options: SqliteConnectOptions = format!("sqlite:{rest}")
        .parse()
        .map_err(|_| "expected sqlite://FILE, with no parameter but mode, cache, immutable, vfs")?;
    if options.get_filename().as_os_str().is_empty()
        || rest.contains(":memory:")
        || rest.contains("mode=memory")
    {
        return Err("must name a file, such as sqlite://tasks.db, for connections to share".into());
    }
    Ok(options)
}

pub async fn connect(
    options: SqliteConnectOptions,
    mode: ConnectMode,
) -> Result<Box<dyn Database>, Error> {
    let file = options.get_filename();
    if file.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        return Err(Error::Url("the folder of the SQLite file does not exist".into()));
    }
    let options = match mode {
        // Plan against an empty in-memory database, so that planning creates no file.
        ConnectMode::Plan if !file.exists() => SqliteConnectOptions::new().in_memory(true),
        _ => options.create_if_missing(true),
    };
    Ok(Box::new(options.disable_statement_logging().connect().await.map_err(Error::Connect)?))
}

#[async_trait]
impl Database for SqliteConnection {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn utc_offset(&mut self) -> Result<Offset, Error> {
        Ok(Offset::UTC)
    }

    async fn plan_foreign_keys(
        &mut self,
        layout: &Layout,
        _: &Settings,
    ) -> Result<ForeignKeyPlan, Error> {
        match layout.table(TASK).inexact_collation("id") {
            Some(collation) => fix_foreign_key_ids(self, collation).await,
            None => Ok(ForeignKeyPlan::default()),
        }
    }

    async fn close(self: Box<Self>) -> sqlx::Result<()> {
        Connection::close(*self).await
    }
}
