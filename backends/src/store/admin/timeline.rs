//! Reads the tasks that may fire in the next 24 hours.

use std::collections::BTreeSet;

use taskbell_core::admin::timeline;
use taskbell_core::task::TaskRow;
use taskbell_core::task::status::{RUNNING, WAITING};
use taskbell_core::time::{self, Moment};

use super::AdminStore;
use super::terms::{Terms, has_name};
use crate::db::batch::listed;
use crate::db::value::CivilTime;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::task::lanes::{self, EDITED_LANE, OPEN_LANE, UNTIMED_LANES};

/// The rows that are read in all. Each type gets an equal share, so that a million order timeouts
/// do not hide a nightly task.
const MAX_ROWS: usize = 10_000;
const MAX_GROUPS: usize = 500;

pub struct Upcoming {
    pub tasks: Vec<TaskRow>,
    /// The types of which only the earliest tasks were read.
    pub truncated_types: BTreeSet<String>,
    pub at: Moment,
}

impl AdminStore {
    pub async fn upcoming(&self, task_type: Option<&str>) -> Result<Upcoming> {
        self.db
            .with_connection(async |db| {
                let at = db.moment().await?;
                let tasks = lanes::tasks_by_lane(db);
                let sql = format!(
                    "SELECT t.lane, t.typeKey FROM {tasks} WHERE t.lane IN ({}) AND {} GROUP BY t.lane, t.typeKey",
                    listed((0..EDITED_LANE).chain([OPEN_LANE]), |lane| lane.to_string()),
                    Terms::new(db).and(&has_name(db, "t.typeKey"), task_type).sql(),
                );
                let mut groups = Vec::new();
                for mut row in db.script(sql).await? {
                    groups.push((row.int::<u8>()?, row.text()?));
                }
                let unread = groups.split_off(MAX_GROUPS.min(groups.len()));
                let truncated_types = unread.into_iter().map(|(_, name)| name).collect();
                let mut upcoming = Upcoming { tasks: Vec::new(), truncated_types, at };
                let end = CivilTime::new(time::after(at.now, timeline::LENGTH), at.column_zone);
                for (index, (lane, name)) in groups.iter().enumerate() {
                    let share = (MAX_ROWS - upcoming.tasks.len()) / (groups.len() - index);
                    let terms = Terms::new(db)
                        .and("t.nextTriggerTime < ?", (*lane < UNTIMED_LANES).then_some(&end))
                        .when(*lane == OPEN_LANE, &format!("t.cronString IS NOT NULL AND COALESCE(t.status, 0) IN ({WAITING}, {RUNNING})"))
                        .and("t.typeKey = ?", Some(name));
                    let sql = format!(
                        "SELECT {} FROM {tasks} WHERE t.lane = {lane} AND {} \
                         ORDER BY t.lane, t.typeKey, t.canaryKey, t.nextTriggerTime LIMIT {}",
                        Reading::WithoutData.columns(db),
                        terms.sql(),
                        share + 1,
                    );
                    let mut rows = db.script(sql).await?;
                    if rows.len() > share {
                        upcoming.truncated_types.insert(name.clone());
                    }
                    for row in rows.iter_mut().take(share) {
                        upcoming.tasks.extend(row.task()?);
                    }
                }
                Ok(upcoming)
            })
            .await
    }
}
