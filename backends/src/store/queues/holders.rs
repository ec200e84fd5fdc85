//! Finds which task types occupy each worker's slots.

use taskbell_core::admin::slot_usage::SlotHolder;
use taskbell_core::name::Name;

use super::QueueStore;
use crate::db::Db;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task_run;

impl QueueStore {
    pub async fn slot_holders(&self) -> Result<Vec<SlotHolder>> {
        self.db.with_connection(async |db| slot_holders(db).await).await
    }
}

pub(crate) async fn slot_holders(db: &mut Db<'_>) -> Result<Vec<SlotHolder>> {
    let sql = Sql::new(format!(
        "SELECT worker, type, COUNT(*), {started_at} FROM {} \
         WHERE state = 'leased' AND startedAt IS NOT NULL AND report IS NULL \
         GROUP BY worker, type",
        task_run::by_state(db),
        started_at = db.engine.select_time("MAX(startedAt)")
    ));
    let holder = |row: &mut Row| {
        let (worker, task_type) = (row.text()?, Name::fold(&row.text()?));
        Ok(SlotHolder { worker, task_type, runs: row.int()?, last_start: row.time()? })
    };
    db.select(sql).await?.iter_mut().map(holder).collect()
}
