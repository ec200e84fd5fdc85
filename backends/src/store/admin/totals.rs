//! Each type's totals, in a row of `TaskMemo`. Its version is that of the history's cursor when it
//! last changed, so a server reads only the rows that have changed since it last looked.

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
use crate::store::tables::task_memo::Memo;

const MEMOS: Table =
    Table { name: "TaskMemo", key: &[Column("name", Kind::Short)], values: &["version", "value"] };
/// The memo with the rollup's place in the history.
pub(super) const CURSOR: &str = "history";
/// The memo that says how many types have totals.
const TYPE_COUNT: &str = "types with totals";
const ALL_TOTALS: &str = "TaskMemo WHERE name > 'totals:' AND name < 'totals;'";

pub struct ChangedTotals {
    /// What to ask for next.
    pub version: u64,
    /// Whether any other type's totals are gone, as after a restore.
    pub is_complete: bool,
    pub totals: Vec<Totals>,
}

impl AdminStore {
    /// All of them if `known_version` is zero.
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

/// The caller holds the lock on the history's cursor, and has moved it to `version`.
pub(crate) async fn add_totals(db: &mut Db<'_>, attempts: &[Attempt], version: u64) -> Result<()> {
    let mut by_type = BTreeMap::<&str, Vec<_>>::new();
    for attempt in attempts.iter().filter(|attempt| Totals::counts(attempt)) {
        by_type.entry(&attempt.task_type).or_default().push(attempt);
    }
    if by_type.is_empty() {
        return Ok(());
    }
    let names = by_type.keys().copied().chain([OTHER_TYPES]).map(memo_name).collect();
    let mut stored = stored_totals(db, names).await?;
    let mut count = Memo::<usize>::default();
    if by_type.keys().any(|task_type| !stored.contains_key(&memo_name(task_type))) {
        count = task_memo::memo(db, TYPE_COUNT).await?;
    }
    let mut types = count.value;

    // With whether each has a row yet.
    let mut changed = BTreeMap::<String, (bool, Totals)>::new();
    for (task_type, attempts) in by_type {
        let has_room = types < MAX_TYPES || stored.contains_key(&memo_name(task_type));
        let label = if has_room { task_type } else { OTHER_TYPES };
        let (_, totals) = changed.entry(memo_name(label)).or_insert_with_key(|name| {
            let (found, new) = (stored.remove(name), Totals::new(label, types));
            types += usize::from(found.is_none());
            (found.is_some(), found.flatten().unwrap_or(new))
        });
        attempts.into_iter().for_each(|attempt| totals.add(attempt));
    }
    let (mut grown, mut new) = (Vec::new(), Vec::new());
    for (name, (has_row, totals)) in changed {
        let rows = if has_row { &mut grown } else { &mut new };
        rows.push(cells![name, version, Json(&totals)]);
    }
    if types > count.value {
        task_memo::replace_memo(db, TYPE_COUNT, count.version, &types).await?;
    }
    db.update_rows(&MEMOS, grown).await?;
    db.insert_rows(&MEMOS, new).await
}

/// A row that cannot be read starts again from zero, and stops no other count.
async fn stored_totals(
    db: &mut Db<'_>,
    names: Vec<String>,
) -> Result<HashMap<String, Option<Totals>>> {
    let sql = format!(
        "SELECT t.name, t.value FROM {} {} TaskMemo AS t {} ON {}",
        db.engine.batch(MEMOS.key),
        db.engine.ordered_join(),
        db.engine.force_index("PRIMARY"),
        MEMOS.key_matches(),
    );
    let keys = names.into_iter().map(|name| cells![name]).collect();
    let mut rows = db.select_batch(sql, keys).await?;
    rows.iter_mut().map(|row| Ok((row.text()?, row.json().ok()))).collect()
}

/// A type may be longer than a memo's name.
fn memo_name(task_type: &str) -> String {
    format!("totals:{}", digest(&[task_type]))
}
