//! Counts each rollout's attempts, and rolls back the rollouts that fail. Only servers do this.

use std::collections::HashSet;

use serde_json::json;
use taskbell_core::control::Control;
use taskbell_core::control::canary::{Rollout, Tally};
use taskbell_core::run::history::Outcome;
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::controls::ControlStore;
use crate::store::tables::{snapshot, task_audit, task_control, task_worker};

/// The max history rows per check. Many can build up while no server is running.
const MAX_ROWS_COUNTED: u64 = 100_000;

impl ControlStore {
    /// Counts each rollout's new attempts, and returns the rollouts that were rolled back as a
    /// result.
    pub async fn judge_rollouts(&self) -> Result<Vec<Rollout>> {
        self.db
            .with_connection(async |db| {
                let controls = snapshot::controls(db).await?;
                let mut rolled_back = Vec::new();
                for rollout in controls.rollouts().filter(|rollout| rollout.rolled_back.is_none()) {
                    let at = db.begin().await?;
                    let seen = Control::Rollout(rollout.clone());
                    if let Some(Control::Rollout(rollout)) =
                        task_control::control(db, &seen, Locking::Skip).await?
                    {
                        rolled_back.extend(judge(db, rollout, at).await?);
                    }
                    db.commit().await?;
                }
                Ok(rolled_back)
            })
            .await
    }
}

async fn judge(db: &mut Db<'_>, mut rollout: Rollout, at: Moment) -> Result<Option<Rollout>> {
    let last = super::last_history_id(db).await?.min(rollout.counted_to + MAX_ROWS_COUNTED);
    if last <= rollout.counted_to || rollout.rolled_back.is_some() {
        return Ok(None);
    }
    let sql = Sql::new(
        "SELECT canaryVersion, type, outcome, COUNT(*) FROM TaskHistory WHERE id > ? AND id <= ? \
         AND type = COALESCE(?, type) GROUP BY canaryVersion, type, outcome",
    );
    let sql = sql.bind(rollout.counted_to).bind(last).bind(&rollout.task_type);
    let mut canary = Tally::default();
    let mut stable = Tally::default();
    // The stable side counts only the types that the canary could have run.
    let workers = task_worker::all(db).await?.into_iter().map(|record| record.registration);
    let canaries = workers.filter(|worker| worker.canary.as_ref() == Some(&rollout.version));
    let types = HashSet::<_>::from_iter(canaries.flat_map(|worker| worker.types));
    for mut row in db.select(sql).await? {
        let (version, task_type) = (row.name()?, row.get()?);
        let tally = match version {
            None if rollout.task_type.is_none() && !types.contains(&task_type) => continue,
            None => &mut stable,
            Some(version) if version == rollout.version => &mut canary,
            Some(_) => continue,
        };
        let (outcome, count) = (row.word::<Outcome>()?, row.int::<u64>()?);
        tally.failures += count * u64::from(outcome.is_failure());
        tally.attempts += count * u64::from(outcome.is_failure() || outcome == Outcome::Succeeded);
    }
    rollout.counted_to = last;
    let is_rolled_back = rollout.count(canary, stable);
    task_control::update_control(db, &Control::Rollout(rollout.clone())).await?;
    if is_rolled_back {
        let detail = json!({"action": "roll_back", "rollout": rollout});
        task_audit::add(db, "taskbell", None, detail, at).await?;
    }
    Ok(is_rolled_back.then_some(rollout))
}
