//! Stores each type's totals in a row of `TaskMemo`. A row's version is the rollup cursor's version
//! when the row last changed, so a server reads only the rows that changed since its last read.

use std::collections::{BTreeMap, HashMap};

use taskbell_core::admin::stats::{Attempt, MAX_TYPES, OTHER_TYPES, Totals};
use taskbell_core::name::digest;

use super::AdminStore;
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table};
use crate::db::sql::Sql;
use crate::db::value::{Json, cells};
use crate::store::Result;
use crate::store::tables::task_memo;
use crate::store::tables::task_memo::SharedState;

const SHARED_STATE: Table =
    Table { name: "TaskMemo", key: &[Column("name", Kind::Short)], values: &["version", "value"] };
/// The name of the row that holds the rollup's position in the history.
pub(super) const CURSOR: &str = "history";
/// The name of the row that holds the number of types with totals.
const TYPE_COUNT: &str = "types with totals";
const ALL_TOTALS: &str = "TaskMemo WHERE name > 'totals:' AND name < 'totals;'";

pub struct ChangedTotals {
    /// The `known_version` for the next call.
    pub version: u64,
    /// Whether `totals` has every type, as after a restore. If so, the totals of any other type are
    /// gone.
    pub is_complete: bool,
    pub totals: Vec<Totals>,
}

impl AdminStore {
    /// Returns the totals that changed after `known_version`, or all totals if it is zero.
    pub async fn totals_since(&self, known_version: u64) -> Result<ChangedTotals> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new("SELECT version FROM TaskMemo WHERE name = ?");
                let cursor = db.select(sql.bind(CURSOR)).await?.pop();
                let version = cursor.map_or(Ok(0), |mut row| row.int())?;
                let since = if version < known_version { 0 } else { known_version };
                let mut totals = Vec::new();
                if version > since {
                    let sql = Sql::new(format!("SELECT value FROM {ALL_TOTALS} AND version > ?"));
                    let mut rows = db.select(sql.bind(since)).await?;
                    totals.extend(rows.iter_mut().filter_map(|row| row.json::<Totals>().ok()));
                }
                Ok(ChangedTotals { version, is_complete: since == 0, totals })
            })
            .await
    }
}

/// Adds attempts to the totals. The caller must hold the lock on the rollup cursor, and have
/// advanced it to `version`.
pub(crate) async fn add_totals(db: &mut Db<'_>, attempts: &[Attempt], version: u64) -> Result<()> {
    let mut by_type = BTreeMap::<&str, Vec<_>>::new();
    for attempt in attempts.iter().filter(|attempt| Totals::counts(attempt)) {
        by_type.entry(&attempt.task_type).or_default().push(attempt);
    }
    if by_type.is_empty() {
        return Ok(());
    }
    let names = by_type.keys().copied().chain([OTHER_TYPES]).map(row_name).collect();
    let mut stored = stored_totals(db, names).await?;
    let mut count = SharedState::<usize>::default();
    if by_type.keys().any(|task_type| !stored.contains_key(&row_name(task_type))) {
        count = task_memo::read(db, TYPE_COUNT).await?;
    }
    let mut types = count.value;

    // The flag says whether the row already exists.
    let mut changed = BTreeMap::<String, (bool, Totals)>::new();
    for (task_type, attempts) in by_type {
        let has_room = types < MAX_TYPES || stored.contains_key(&row_name(task_type));
        let label = if has_room { task_type } else { OTHER_TYPES };
        let (_, totals) = changed.entry(row_name(label)).or_insert_with_key(|name| {
            let found = stored.remove(name);
            let new = Totals::new(label, types);
            types += usize::from(found.is_none());
            (found.is_some(), found.flatten().unwrap_or(new))
        });
        attempts.into_iter().for_each(|attempt| totals.add(attempt));
    }
    let mut updated = Vec::new();
    let mut new = Vec::new();
    for (name, (has_row, totals)) in changed {
        let rows = if has_row { &mut updated } else { &mut new };
        rows.push(cells![name, version, Json(&totals)]);
    }
    if types > count.value {
        task_memo::replace(db, TYPE_COUNT, count.version, &types).await?;
    }
    db.update_rows(&SHARED_STATE, updated).await?;
    db.insert_rows(&SHARED_STATE, new).await
}

/// An unreadable row gives `None`, so its totals restart from zero and do not block the others.
async fn stored_totals(
    db: &mut Db<'_>,
    names: Vec<String>,
) -> Result<HashMap<String, Option<Totals>>> {
    let sql = format!(
        "SELECT t.name, t.value FROM {} {} TaskMemo AS t {} ON {}",
        db.engine.batch(SHARED_STATE.key),
        db.engine.ordered_join(),
        db.engine.force_index("PRIMARY"),
        SHARED_STATE.key_matches(),
    );
    let keys = names.into_iter().map(|name| cells![name]).collect();
    let mut rows = db.select_batch(sql, keys).await?;
    rows.iter_mut().map(|row| Ok((row.text()?, row.json().ok()))).collect()
}

/// Uses a digest, because a type may be too long for `TaskMemo.name`.
fn row_name(task_type: &str) -> String {
    format!("totals:{}", digest(&[task_type]))
}
