//! Whose runs hold the workers' slots.

use taskbell_core::name::Name;
use taskbell_core::worker::capacity::SlotHolder;

use crate::db::{Db, Sql};
use crate::store::tables::Row;
use crate::store::{QueueStore, Result, tables};

impl QueueStore {
    pub async fn slot_holders(&self) -> Result<Vec<SlotHolder>> {
        self.db.with_connection(async |db| slot_holders(db).await).await
    }
}

pub(crate) async fn slot_holders(db: &mut Db<'_>) -> Result<Vec<SlotHolder>> {
    let sql = Sql::new(format!(
        "SELECT worker, type, COUNT(*), CAST(MAX(startedAt) AS CHAR) FROM {} \
         WHERE state = 'leased' AND startedAt IS NOT NULL AND report IS NULL \
         GROUP BY worker, type",
        tables::runs_by_state(db),
    ));
    let holder = |row: &mut Row| {
        let (worker, task_type) = (row.text()?, Name::normalize(&row.text()?));
        Ok(SlotHolder { worker, task_type, runs: row.int()?, last_start: row.time()? })
    };
    db.select(sql).await?.iter_mut().map(holder).collect()
}
