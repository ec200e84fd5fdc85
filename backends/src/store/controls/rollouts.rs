//! Starting, judging and ending the rollouts of canary versions.

use serde_json::json;
use taskbell_core::control::Control;
use taskbell_core::control::canary::{Rollout, Tally, Verdict};
use taskbell_core::control::operation::{Effect, Seen};
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::history::Outcome;
use taskbell_core::task::Invalid;
use taskbell_core::time::Moment;
use taskbell_core::worker::WorkerRecord;

use crate::db::engine::Locking;
use crate::db::{Db, Sql};
use crate::store::controls::operations;
use crate::store::{ControlStore, Result, controls, workers};

/// Bounds one look at the history, after a time with no server.
const MAX_ROWS_COUNTED: u64 = 100_000;

impl ControlStore {
    /// Counts new attempts towards each rollout, and gives those that they have rolled back.
    pub async fn judge_rollouts(&self) -> Result<Vec<Rollout>> {
        self.db
            .with_connection(async |db| {
                let controls = controls::controls(db).await?;
                let mut rolled_back = Vec::new();
                for rollout in controls.rollouts().filter(|rollout| rollout.rolled_back.is_none()) {
                    let at = db.begin().await?;
                    let seen = Control::Rollout(rollout.clone());
                    if let Some(Control::Rollout(rollout)) =
                        controls::control(db, &seen, Locking::Skip).await?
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

pub(crate) async fn roll_out(
    db: &mut Db<'_>,
    wanted: &Rollout,
    seen: &Seen,
    snapshot: &Snapshot,
) -> Result<Effect> {
    let version = wanted.version.clone();
    let verdict = snapshot.controls.verdict(&version);
    if verdict == Some(Verdict::Promoted) {
        return Err(Invalid::new("version", format!("`{version}` is promoted already")).into());
    }
    let running =
        match controls::control(db, &Control::Rollout(wanted.clone()), Locking::Wait).await? {
            Some(Control::Rollout(running)) => Some(running),
            _ => None,
        };
    let rollout = Control::Rollout(wanted.replacing(running, last_history_id(db).await?));
    let effect =
        controls::replace(db, rollout.key(), Some(json!(rollout)), seen, snapshot.at).await?;
    if let (Effect::Changed, Some(verdict)) = (effect, verdict) {
        controls::clear_control(db, &Control::Verdict { version, verdict }).await?;
    }
    Ok(effect)
}

pub(crate) async fn end_rollouts_of(
    db: &mut Db<'_>,
    version: &Name,
    snapshot: &Snapshot,
) -> Result<()> {
    for rollout in snapshot.controls.rollouts().filter(|it| it.version == *version) {
        controls::clear_control(db, &Control::Rollout(rollout.clone())).await?;
    }
    Ok(())
}

pub(crate) async fn knows_version(
    db: &mut Db<'_>,
    version: &Name,
    snapshot: &Snapshot,
) -> Result<bool> {
    let has_it = |it: &WorkerRecord| it.registration.canary.as_ref() == Some(version);
    let sql = Sql::new("SELECT 1 FROM Task WHERE canaryKey = ? LIMIT 1");
    Ok(snapshot.controls.rollouts().any(|rollout| rollout.version == *version)
        || workers::workers(db).await?.iter().any(has_it)
        || !db.select(sql.bind(version.to_string())).await?.is_empty())
}

async fn judge(db: &mut Db<'_>, mut rollout: Rollout, at: Moment) -> Result<Option<Rollout>> {
    let last = last_history_id(db).await?.min(rollout.counted_to + MAX_ROWS_COUNTED);
    if last <= rollout.counted_to || rollout.rolled_back.is_some() {
        return Ok(None);
    }
    let sql = Sql::new(
        "SELECT canaryVersion, outcome, COUNT(*) FROM TaskHistory WHERE id > ? AND id <= ? \
         AND type = COALESCE(?, type) GROUP BY canaryVersion, outcome",
    );
    let sql =
        sql.int(rollout.counted_to).int(last).bind(rollout.task_type.as_ref().map(Name::to_string));
    let (mut canary, mut stable) = (Tally::default(), Tally::default());
    for mut row in db.select(sql).await? {
        let tally = match row.name()? {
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
    controls::update_control(db, &Control::Rollout(rollout.clone())).await?;
    if is_rolled_back {
        let detail = json!({"action": "roll_back", "rollout": rollout});
        operations::audit(db, "taskbell", None, detail, at).await?;
    }
    Ok(is_rolled_back.then_some(rollout))
}

async fn last_history_id(db: &mut Db<'_>) -> Result<u64> {
    db.script_row("SELECT MAX(id) FROM TaskHistory").await?.int()
}
