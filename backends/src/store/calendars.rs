//! The tasks that use a calendar, which are found by their lanes.

use serde_json::json;
use taskbell_core::name::Name;
use taskbell_core::scene::Scene;
use taskbell_core::task::status::{INVALID, PAUSED};
use taskbell_core::task::{Plan, REJECTED, TaskRow};

use super::batch::{Column, Kind, Table, listed};
use super::lanes::{CALENDAR_LANES, STATUS_LANES, UNTIMED_LANES};
use super::rows::distinct;
use super::session::{Db, Sql};
use super::{Result, Store};

const SEEN: Table =
    Table { name: "Task", key: &[Column("id", Kind::TaskId)], values: &["scheduleSeen"] };

impl Store {
    /// The time, and the calendars of these tasks.
    pub async fn scene_for(&self, tasks: &[TaskRow]) -> Result<Scene> {
        let names = distinct(tasks.iter().filter_map(|it| it.options().ok()?.calendar).collect());
        self.step(async |db| {
            let mut scene = Scene::at(db.moment().await?);
            for name in names {
                db.add_calendar(name, &mut scene).await?;
            }
            Ok(scene)
        })
        .await
    }
}

impl Db<'_> {
    /// Has servers check the tasks that use a calendar which is new or deleted. Its days need no
    /// such step, since they are read when a slot is due.
    pub async fn recheck_calendar_users(&mut self, name: &Name) -> Result<()> {
        let lanes = (CALENDAR_LANES..UNTIMED_LANES)
            .map(i64::from)
            .chain([STATUS_LANES + PAUSED, STATUS_LANES + INVALID]);
        let sql = format!("SELECT t.id FROM {}", self.calendar_users(name, lanes));
        let mut rows = self.select(Sql::new(sql)).await?;
        let rows = rows.iter_mut().map(|row| Ok(vec![json!(row.text()?), json!(REJECTED)]));
        self.update_rows(&SEEN, rows.collect::<Result<_>>()?).await.map(drop)
    }

    /// What follows FROM for the waiting tasks that use a calendar, and for the running ones.
    #[cfg(feature = "oversight")]
    pub fn active_calendar_users(&self, name: &Name) -> [String; 2] {
        let waiting = self.calendar_users(name, (CALENDAR_LANES..UNTIMED_LANES).map(i64::from));
        [waiting, self.calendar_users(name, [super::lanes::OPEN_LANE.into()])]
    }

    fn calendar_users(&self, name: &Name, lanes: impl IntoIterator<Item = i64>) -> String {
        format!(
            "{} WHERE t.lane IN ({}) AND t.schedulePlan LIKE '%{}%'",
            self.tasks_by_lane(),
            listed(lanes, |lane| lane.to_string()),
            Plan::calendar_key(name),
        )
    }
}
