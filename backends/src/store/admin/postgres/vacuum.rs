//! Finds what keeps PostgreSQL from removing the dead rows of Taskbell's tables.

use taskbell_core::words;

use crate::store::Result;
use crate::store::admin::AdminStore;

/// Age is measured in later transactions, because only some roles can see when another's began.
const OLD_TRANSACTIONS: u32 = 100_000;
const OLD_TIME: &str = "10 minutes";

words! {
    /// What kind of thing an obstacle is.
    pub enum VacuumObstacleKind {
        /// A setting of the server is off.
        Setting = "setting",
        /// Autovacuum is off for a table.
        Table = "table",
        /// A session has an old transaction or snapshot.
        Session = "session",
        /// A replication slot keeps old rows for a standby.
        Slot = "slot",
        /// A prepared transaction is old.
        Prepared = "prepared",
    }
}

#[derive(Clone, Debug)]
pub struct VacuumObstacle {
    pub kind: VacuumObstacleKind,
    /// Its name or process id, as a statement would spell it.
    pub name: String,
}

impl AdminStore {
    /// Works only on PostgreSQL, and needs no grant.
    pub async fn vacuum_obstacles(&self) -> Result<Vec<VacuumObstacle>> {
        // A transaction that has written counts in any database, because every later snapshot
        // begins with it. Those snapshots are not reported, as they are not the cause.
        let sql = format!(
            "SELECT 'setting', name FROM pg_settings \
             WHERE name IN ('autovacuum', 'track_counts') AND setting = 'off'; \
             SELECT 'table', c.oid::regclass FROM pg_class AS c, pg_options_to_table(c.reloptions) \
             WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'TaskRun'::regclass) \
             AND relname LIKE 'task%' \
             AND CASE WHEN option_name = 'autovacuum_enabled' THEN NOT option_value::boolean END; \
             SELECT 'session', pid FROM (SELECT pid, xact_start, GREATEST(age(backend_xid), CASE \
             WHEN COALESCE(datname = current_database(), TRUE) \
             AND age(backend_xmin) > age(pg_snapshot_xmin(pg_current_snapshot())::xid) \
             THEN age(backend_xmin) END) AS age FROM pg_stat_activity WHERE usename IS NOT NULL) AS a \
             WHERE (age > {OLD_TRANSACTIONS} \
             OR age > 0 AND xact_start < now() - interval '{OLD_TIME}') \
             AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum) ORDER BY age DESC; \
             SELECT 'slot', quote_literal(slot_name) FROM pg_replication_slots \
             WHERE age(xmin) > {OLD_TRANSACTIONS}; \
             SELECT 'prepared', quote_literal(gid) FROM pg_prepared_xacts \
             WHERE age(transaction) > {OLD_TRANSACTIONS} OR prepared < now() - interval '{OLD_TIME}'"
        );
        let mut rows = self.db.with_connection(async |db| db.script(sql).await).await?;
        rows.iter_mut()
            .map(|row| Ok(VacuumObstacle { kind: row.word()?, name: row.text()? }))
            .collect()
    }
}
