//! `TaskControl`: what operators have ordered for the app, and its calendars.

use serde::Serialize;
use serde_json::json;
use taskbell_core::calendar::Calendar;
use taskbell_core::canary::{Rollout, Tally};
use taskbell_core::control::{Control, Controls};
use taskbell_core::history::Outcome;
use taskbell_core::name::Name;
use taskbell_core::scene::Scene;
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use super::engine::Locking;
use super::session::{Db, Sql};
use super::{Result, Store};

pub(super) const CALENDAR: &str = "calendar";
/// Bounds one look at the history, after a time with no server.
const MOST_ROWS_COUNTED: u64 = 100_000;

impl Store {
    pub async fn controls(&self) -> Result<Controls> {
        self.step(async |db| Ok(db.scene_after("").await?.controls)).await
    }

    /// The time, the controls and the workers.
    pub async fn scene(&self) -> Result<Scene> {
        self.step(async |db| db.whole_scene().await).await
    }

    pub async fn calendars(&self) -> Result<Vec<(Name, Calendar)>> {
        let sql = Sql::new("SELECT name, value FROM TaskControl WHERE kind = ? ORDER BY name");
        let mut rows = self.step(async |db| db.select(sql.bind(CALENDAR.to_owned())).await).await?;
        rows.iter_mut().map(|row| Ok((Name::fold(&row.text()?), row.json()?))).collect()
    }

    /// Counts new attempts towards each rollout, and gives those that they have rolled back.
    pub async fn judge_rollouts(&self) -> Result<Vec<Rollout>> {
        self.step(async |db| {
            let controls = db.scene_after("").await?.controls;
            let mut rolled_back = Vec::new();
            for rollout in controls.rollouts().filter(|rollout| rollout.rolled_back.is_none()) {
                let at = db.begin().await?;
                let seen = Control::Rollout(rollout.clone());
                if let Some(Control::Rollout(rollout)) = db.control(&seen, Locking::Skip).await? {
                    rolled_back.extend(db.judge(rollout, at).await?);
                }
                db.commit().await?;
            }
            Ok(rolled_back)
        })
        .await
    }
}

impl Db<'_> {
    /// Begins a transaction, and reads the controls in the same round trip.
    pub async fn begin_scene(&mut self) -> Result<Scene> {
        self.scene_after(&format!("{};", self.engine.begin())).await
    }

    /// The same, with the workers if the controls make them matter to a round that opens.
    pub async fn begin_opening(&mut self) -> Result<Scene> {
        let mut scene = self.begin_scene().await?;
        if scene
            .controls
            .0
            .iter()
            .any(|it| matches!(it, Control::Rollout(_) | Control::Verdict { .. }))
        {
            scene.workers = self.workers().await?;
        }
        Ok(scene)
    }

    pub async fn whole_scene(&mut self) -> Result<Scene> {
        Ok(Scene { workers: self.workers().await?, ..self.scene_after("").await? })
    }

    async fn scene_after(&mut self, first: &str) -> Result<Scene> {
        let now = self.engine.now();
        let sql = format!(
            "{first} SELECT {now}; SELECT value FROM TaskControl WHERE kind <> '{CALENDAR}'"
        );
        let mut rows = self.script(sql).await?.into_iter();
        let now = rows.next().ok_or(sqlx::Error::RowNotFound)?.time()?;
        // A later release may have kinds that this one does not know.
        let controls = Controls(rows.filter_map(|mut row| row.json().ok()).collect());
        Ok(Scene { controls, ..Scene::at(Moment { now, column_zone: self.column_zone }) })
    }

    pub async fn add_calendar(&mut self, name: Name, scene: &mut Scene) -> Result<()> {
        let calendar = self.calendar(&name).await?;
        scene.calendars.insert(name, calendar);
        Ok(())
    }

    pub async fn calendar(&mut self, name: &Name) -> Result<Option<Calendar>> {
        self.stored((CALENDAR, name.as_str()), Locking::None).await
    }

    pub async fn refuse_unknown_calendar(&mut self, task: &TaskRow) -> Result<()> {
        match task.options()?.calendar {
            Some(name) if self.calendar(&name).await?.is_none() => {
                Err(Invalid::unknown_calendar(&name).into())
            }
            _ => Ok(()),
        }
    }

    /// The stored control with the same key as `like`.
    pub async fn control(&mut self, like: &Control, locking: Locking) -> Result<Option<Control>> {
        self.stored(like.key(), locking).await
    }

    pub async fn set_control(&mut self, control: &Control) -> Result<()> {
        self.store_under(control.key(), Some(control)).await
    }

    /// None removes what is there.
    pub async fn store_under(
        &mut self,
        key: (&str, &str),
        value: Option<&impl Serialize>,
    ) -> Result<()> {
        let Some(value) = value.map(|value| json!(value).to_string()) else {
            let delete = Sql::new("DELETE FROM TaskControl WHERE kind = ? AND name = ?");
            return self.write(keyed(delete, key)).await.map(drop);
        };
        let with = |sql| keyed(Sql::new(sql).bind(value.clone()), key);
        let update = "UPDATE TaskControl SET value = ? WHERE kind = ? AND name = ?";
        let insert = "INSERT INTO TaskControl (value, kind, name) VALUES (?, ?, ?)";
        while self.write(with(update)).await? == 0 && !self.insert(with(insert)).await? {}
        Ok(())
    }

    pub async fn last_history_id(&mut self) -> Result<u64> {
        self.script_row("SELECT MAX(id) FROM TaskHistory").await?.int()
    }

    async fn stored<T: serde::de::DeserializeOwned>(
        &mut self,
        key: (&str, &str),
        locking: Locking,
    ) -> Result<Option<T>> {
        let locking = self.engine.locking(locking);
        let sql = Sql::new(format!(
            "SELECT value FROM TaskControl WHERE kind = ? AND name = ? {locking}"
        ));
        Ok(self.select(keyed(sql, key)).await?.pop().and_then(|mut row| row.json().ok()))
    }

    async fn judge(&mut self, mut rollout: Rollout, at: Moment) -> Result<Option<Rollout>> {
        let last = self.last_history_id().await?.min(rollout.counted_to + MOST_ROWS_COUNTED);
        if last <= rollout.counted_to || rollout.rolled_back.is_some() {
            return Ok(None);
        }
        let sql = Sql::new(
            "SELECT canaryVersion, outcome, COUNT(*) FROM TaskHistory WHERE id > ? AND id <= ? \
             AND type = COALESCE(?, type) GROUP BY canaryVersion, outcome",
        );
        let sql = sql
            .int(rollout.counted_to)
            .int(last)
            .bind(rollout.task_type.as_ref().map(Name::to_string));
        let (mut canary, mut stable) = (Tally::default(), Tally::default());
        for mut row in self.select(sql).await? {
            let tally = match row.name()? {
                None => &mut stable,
                Some(version) if version == rollout.version => &mut canary,
                Some(_) => continue,
            };
            let (outcome, count) = (row.word::<Outcome>()?, row.int::<u64>()?);
            tally.failures += count * u64::from(outcome.is_failure());
            tally.attempts +=
                count * u64::from(outcome.is_failure() || outcome == Outcome::Succeeded);
        }
        rollout.counted_to = last;
        let is_rolled_back = rollout.count(canary, stable);
        self.set_control(&Control::Rollout(rollout.clone())).await?;
        if is_rolled_back {
            let detail = json!({"action": "roll_back", "rollout": rollout});
            self.audit("taskbell", None, detail, at).await?;
        }
        Ok(is_rolled_back.then_some(rollout))
    }
}

fn keyed(sql: Sql, (kind, name): (&str, &str)) -> Sql {
    sql.bind(kind.to_owned()).bind(name.to_owned())
}
