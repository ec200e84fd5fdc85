//! `TaskControl`: what operators have ordered for the app, and its calendars.

use std::time::Instant;

use serde_json::{Value, json};
use taskbell_core::calendar::Calendar;
use taskbell_core::control::{Control, Controls};
use taskbell_core::name::Name;
use taskbell_core::operation::{CALENDAR, Effect, Revisions, Seen, stamped};
use taskbell_core::scene::Scene;
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use super::engine::Locking;
use super::session::{Db, Sql};
use super::{Result, Store};

const INSERT: &str = "INSERT INTO TaskControl (value, kind, name) VALUES (?, ?, ?)";
const DELETE: &str = "DELETE FROM TaskControl WHERE kind = ? AND name = ?";

impl Store {
    pub async fn controls(&self) -> Result<Controls> {
        self.step(async |db| db.controls().await).await
    }

    /// The time, the controls and the workers.
    pub async fn scene(&self) -> Result<Scene> {
        self.step(async |db| db.whole_scene().await).await
    }

    /// Read them before what they describe, so that a change in between is found stale.
    pub async fn revisions(&self) -> Result<Revisions> {
        let sql = Sql::new("SELECT kind, name, value FROM TaskControl");
        let mut revisions = Revisions::default();
        for mut row in self.step(async |db| db.select(sql).await).await? {
            revisions.add(row.text()?, row.text()?, &row.json().unwrap_or_default());
        }
        Ok(revisions)
    }

    pub async fn calendars(&self) -> Result<Vec<(Name, Calendar)>> {
        let sql = Sql::new("SELECT name, value FROM TaskControl WHERE kind = ? ORDER BY name");
        let mut rows = self.step(async |db| db.select(sql.bind(CALENDAR.to_owned())).await).await?;
        rows.iter_mut().map(|row| Ok((Name::fold(&row.text()?), row.json()?))).collect()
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

    pub async fn controls(&mut self) -> Result<Controls> {
        Ok(self.scene_after("").await?.controls)
    }

    pub async fn whole_scene(&mut self) -> Result<Scene> {
        Ok(Scene { workers: self.workers().await?, ..self.scene_after("").await? })
    }

    async fn scene_after(&mut self, first: &str) -> Result<Scene> {
        let now = self.engine.now();
        let sql = format!(
            "{first} SELECT {now}; SELECT value FROM TaskControl WHERE kind <> '{CALENDAR}'"
        );
        let sent = Instant::now();
        let mut rows = self.script(sql).await?.into_iter();
        let now = self.clock.note(rows.next().ok_or(sqlx::Error::RowNotFound)?.time()?, sent).time;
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

    /// For one that the caller has locked.
    pub async fn update_control(&mut self, control: &Control) -> Result<()> {
        self.write(keyed(update(&json!(control)), control.key())).await.map(drop)
    }

    pub async fn clear_control(&mut self, control: &Control) -> Result<()> {
        self.write(keyed(Sql::new(DELETE), control.key())).await.map(drop)
    }

    /// Writes a control or calendar, or with none removes it, unless that changes nothing or it is
    /// not as it was seen.
    pub async fn replace(
        &mut self,
        key: (&str, &str),
        wanted: Option<Value>,
        seen: &Seen,
        at: Moment,
    ) -> Result<Effect> {
        loop {
            let mut found = self.select(self.selection(key, Locking::Wait)).await?;
            let stored = found.pop().map(|mut row| row.json::<Value>().unwrap_or_default());
            let effect = seen.effect_on(stored.as_ref(), wanted.as_ref());
            let sql = match (stored, wanted.clone().map(|it| stamped(it, at.now))) {
                _ if effect != Effect::Changed => return Ok(effect),
                (_, None) => Sql::new(DELETE),
                (Some(_), Some(value)) => update(&value),
                (None, Some(value)) => Sql::new(INSERT).bind(value.to_string()),
            };
            // A row that is absent cannot be locked, so another may be inserted first.
            if self.insert(keyed(sql, key)).await? {
                return Ok(effect);
            }
        }
    }

    async fn stored<T: serde::de::DeserializeOwned>(
        &mut self,
        key: (&str, &str),
        locking: Locking,
    ) -> Result<Option<T>> {
        let found = self.select(self.selection(key, locking)).await?.pop();
        Ok(found.and_then(|mut row| row.json().ok()))
    }

    fn selection(&self, key: (&str, &str), locking: Locking) -> Sql {
        let locking = self.engine.locking(locking);
        let sql = format!("SELECT value FROM TaskControl WHERE kind = ? AND name = ? {locking}");
        keyed(Sql::new(sql), key)
    }
}

fn update(value: &Value) -> Sql {
    Sql::new("UPDATE TaskControl SET value = ? WHERE kind = ? AND name = ?").bind(value.to_string())
}

fn keyed(sql: Sql, (kind, name): (&str, &str)) -> Sql {
    sql.bind(kind.to_owned()).bind(name.to_owned())
}
