//! The time at which a server last served the app, for commands that work without one.

use jiff::Timestamp;

use super::AdminStore;
use crate::store::Result;
use crate::store::tables::task_memo;

const ROW_NAME: &str = "server-heartbeat";

impl AdminStore {
    pub async fn record_server_heartbeat(&self) -> Result<()> {
        let record = |last: &mut Option<Timestamp>, now| *last = Some(now);
        // If another server writes first, its heartbeat does as well.
        self.update_shared_value(ROW_NAME.into(), record).await.map(drop)
    }

    pub async fn last_server_heartbeat(&self) -> Result<Option<Timestamp>> {
        self.db.with_connection(async |db| Ok(task_memo::read(db, ROW_NAME).await?.value)).await
    }
}
