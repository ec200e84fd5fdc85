//! `TaskWorker`: a row for each worker, with its latest heartbeat.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::time;
use taskbell_core::worker::{Load, Registration, WorkerRecord};

use crate::db::Db;
use crate::db::record::{TableRow, record};
use crate::db::sql::{Sql, set};
use crate::db::value::Json;
use crate::store::{Result, StoreError};

record! {
    /// Written once, when the worker registers.
    struct RegistrationRow in "TaskWorker" {
        columns {
            id: String = "id",
            host: String = "host",
            pid: u32 = "pid",
            canary: Option<Name> = "canaryVersion",
            types: Json<Vec<Name>> = "types",
            slots: usize = "slots",
            app: Option<String> = "app",
            namespace: String = "namespace",
        }
    }
}

record! {
    /// Written with each heartbeat.
    struct HeartbeatRow in "TaskWorker" {
        columns {
            running: usize = "running",
            stopping: bool = "stopping",
            heartbeat_at: Timestamp = "heartbeatAt",
            alive_until: Timestamp = "aliveUntil",
            lock_kind: String = "lockKind",
        }
    }
}

/// Registers the worker if it has no row, and counts it as alive for `length`.
pub(crate) async fn heartbeat(
    db: &mut Db<'_>,
    worker: &Registration,
    load: Load,
    length: Duration,
) -> Result<()> {
    let now = db.moment().await?.now;
    let heartbeat = HeartbeatRow {
        running: load.running,
        stopping: load.stopping,
        heartbeat_at: now,
        alive_until: time::after(now, length),
        lock_kind: worker.lock_kind.clone(),
    };
    let registration = RegistrationRow {
        id: worker.id.clone(),
        host: worker.host.clone(),
        pid: worker.pid,
        canary: worker.canary.clone(),
        types: Json(worker.types.clone()),
        slots: worker.slots,
        app: worker.app.clone(),
        namespace: worker.namespace.clone(),
    };
    let mut columns = heartbeat.into_columns();
    let update = Sql::update("TaskWorker", columns.clone()).then(" WHERE id = ?").bind(&worker.id);
    columns.extend(registration.into_columns());
    columns.push(set("startedAt", now));
    db.upsert(update, Sql::insert("TaskWorker", columns)).await
}

/// Every worker that has a row, alive or not.
pub(crate) async fn all(db: &mut Db<'_>) -> Result<Vec<WorkerRecord>> {
    let sql = format!(
        "SELECT {}, {} FROM TaskWorker ORDER BY id; SELECT {}",
        RegistrationRow::select_list(db, ""),
        HeartbeatRow::select_list(db, ""),
        db.engine.select_now()
    );
    let sent = Instant::now();
    let mut rows = db.script(sql).await?;
    let now = db.clock.note(rows.pop().ok_or_else(StoreError::no_row)?.time()?, sent);
    let mut workers = Vec::new();
    for mut row in rows {
        let RegistrationRow { id, host, pid, canary, types: Json(types), slots, app, namespace } =
            RegistrationRow::decode(&mut row)?;
        let HeartbeatRow { running, stopping, heartbeat_at, alive_until, lock_kind } =
            HeartbeatRow::decode(&mut row)?;
        let alive_until = db.clock.alive_until(heartbeat_at, alive_until, now);
        workers.push(WorkerRecord {
            registration: Registration {
                id,
                host,
                pid,
                canary,
                types,
                slots,
                app,
                lock_kind,
                namespace,
            },
            load: Load { running, stopping },
            alive_until,
            is_alive: alive_until > now.time,
        });
    }
    Ok(workers)
}
