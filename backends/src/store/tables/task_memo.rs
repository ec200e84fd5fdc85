//! `TaskMemo`: versioned values that servers share. If two servers change a value at once, only the
//! first succeeds.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::Json;
use crate::store::Result;

#[derive(Debug, Default)]
pub(crate) struct SharedState<T> {
    /// Zero if the value has never been stored.
    pub version: u64,
    pub value: T,
}

pub(crate) async fn read<T: DeserializeOwned + Default>(
    db: &mut Db<'_>,
    name: &str,
) -> Result<SharedState<T>> {
    let sql = Sql::new("SELECT version, value FROM TaskMemo WHERE name = ?");
    let Some(mut row) = db.select(sql.bind(name)).await?.pop() else {
        return Ok(SharedState::default());
    };
    Ok(SharedState { version: row.int()?, value: row.json()? })
}

/// Replaces the value. Call it in a transaction. Returns false if another server has changed the
/// value since `version`, or is changing it now.
pub(crate) async fn replace(
    db: &mut Db<'_>,
    name: &str,
    version: u64,
    value: &impl Serialize,
) -> Result<bool> {
    let write = |sql| Sql::new(sql).bind(Json(&value)).bind(name);
    if version == 0 {
        return db
            .insert_if_absent(write("INSERT INTO TaskMemo (value, name, version) VALUES (?, ?, 1)"))
            .await;
    }
    let locking = db.engine.locking(Locking::Skip);
    let lock = Sql::new(format!("SELECT 1 FROM TaskMemo WHERE name = ? AND version = ? {locking}"));
    if db.select(lock.bind(name).bind(version)).await?.is_empty() {
        return Ok(false);
    }
    db.write(write("UPDATE TaskMemo SET value = ?, version = version + 1 WHERE name = ?")).await?;
    Ok(true)
}
