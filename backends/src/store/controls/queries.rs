//! What the API and the console read about the controls.

use taskbell_core::name::Name;
use taskbell_core::operation::{CALENDAR, Revisions};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::schedule::calendar::Calendar;
use taskbell_core::task::TaskRow;

use super::ControlStore;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{distinct, task_control};

impl ControlStore {
    /// Returns the controls' revisions. Read them before the controls, so that a change in between
    /// is detected as stale.
    pub async fn revisions(&self) -> Result<Revisions> {
        let sql = Sql::new("SELECT kind, name, value FROM TaskControl");
        let mut revisions = Revisions::default();
        for mut row in self.db.with_connection(async |db| db.select(sql).await).await? {
            revisions.add(row.text()?, row.text()?, &row.json().unwrap_or_default());
        }
        Ok(revisions)
    }

    /// Returns the current time and the calendars of these tasks.
    pub async fn snapshot_for(&self, tasks: &[TaskRow]) -> Result<Snapshot> {
        let names =
            distinct(tasks.iter().filter_map(|task| task.options().ok()?.calendar).collect());
        self.db
            .with_connection(async |db| {
                let mut snapshot = Snapshot::at(db.moment().await?);
                for name in names {
                    task_control::add_calendar(db, name, &mut snapshot).await?;
                }
                Ok(snapshot)
            })
            .await
    }

    pub async fn calendars(&self) -> Result<Vec<(Name, Calendar)>> {
        let sql = Sql::new("SELECT name, value FROM TaskControl WHERE kind = ? ORDER BY name");
        let mut rows =
            self.db.with_connection(async |db| db.select(sql.bind(CALENDAR)).await).await?;
        rows.iter_mut().map(|row| Ok((Name::fold(&row.text()?), row.json()?))).collect()
    }
}
