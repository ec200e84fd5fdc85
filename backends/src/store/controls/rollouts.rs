//! Starts and ends the rollouts of canary versions.

#[cfg(feature = "scheduler")]
mod judging;

use serde_json::json;
use taskbell_core::control::Control;
use taskbell_core::control::canary::{Rollout, Verdict};
use taskbell_core::name::Name;
use taskbell_core::operation::{Effect, Precondition};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::task::Invalid;
use taskbell_core::worker::WorkerRecord;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task_control, task_worker};

pub(crate) async fn roll_out(
    db: &mut Db<'_>,
    wanted: &Rollout,
    seen: &Precondition,
    snapshot: &Snapshot,
) -> Result<Effect> {
    let version = wanted.version.clone();
    let verdict = snapshot.controls.verdict(&version);
    if verdict == Some(Verdict::Promoted) {
        return Err(Invalid::new("version", format!("`{version}` is promoted already")).into());
    }
    let running =
        match task_control::control(db, &Control::Rollout(wanted.clone()), Locking::Wait).await? {
            Some(Control::Rollout(running)) => Some(running),
            _ => None,
        };
    let rollout = Control::Rollout(wanted.replacing(running, last_history_id(db).await?));
    let effect =
        task_control::replace(db, rollout.key(), Some(json!(rollout)), seen, snapshot.at).await?;
    if let (Effect::Changed, Some(verdict)) = (effect, verdict) {
        task_control::clear_control(db, &Control::Verdict { version, verdict }).await?;
    }
    Ok(effect)
}

pub(crate) async fn end_rollouts_of(
    db: &mut Db<'_>,
    version: &Name,
    snapshot: &Snapshot,
) -> Result<()> {
    for rollout in snapshot.controls.rollouts().filter(|rollout| rollout.version == *version) {
        task_control::clear_control(db, &Control::Rollout(rollout.clone())).await?;
    }
    Ok(())
}

pub(crate) async fn knows_version(
    db: &mut Db<'_>,
    version: &Name,
    snapshot: &Snapshot,
) -> Result<bool> {
    let has_version = |worker: &WorkerRecord| worker.registration.canary.as_ref() == Some(version);
    let sql = Sql::new("SELECT 1 FROM Task WHERE canaryKey = ? LIMIT 1");
    Ok(snapshot.controls.rollouts().any(|rollout| rollout.version == *version)
        || task_worker::all(db).await?.iter().any(has_version)
        || !db.select(sql.bind(version)).await?.is_empty())
}

async fn last_history_id(db: &mut Db<'_>) -> Result<u64> {
    db.script_row("SELECT MAX(id) FROM TaskHistory").await?.int()
}
