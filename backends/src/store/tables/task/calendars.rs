//! The tasks that use a calendar, which are found by their lanes.

use taskbell_core::name::Name;
use taskbell_core::task::status::{INVALID, PAUSED};
use taskbell_core::task::{REJECTED, SchedulePlan};

use super::lanes;
use super::lanes::{CALENDAR_LANES, STATUS_LANES, UNTIMED_LANES};
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table, listed};
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;

const SCHEDULE_SEEN: Table =
    Table { name: "Task", key: &[Column("id", Kind::TaskId)], values: &["scheduleSeen"] };

/// Makes servers recheck the tasks that use a calendar that was just created or deleted. A change
/// to a calendar's days needs no recheck, because the days are read at each fire time.
pub(crate) async fn recheck_calendar_users(db: &mut Db<'_>, name: &Name) -> Result<()> {
    let lanes = (CALENDAR_LANES..UNTIMED_LANES)
        .map(i64::from)
        .chain([STATUS_LANES + PAUSED, STATUS_LANES + INVALID]);
    let sql = format!("SELECT t.id FROM {}", calendar_users(db, name, lanes));
    let mut rows = db.select(Sql::new(sql)).await?;
    let rows = rows.iter_mut().map(|row| Ok(cells![row.text()?, REJECTED]));
    db.update_rows(&SCHEDULE_SEEN, rows.collect::<Result<_>>()?).await?;
    Ok(())
}

/// Returns two FROM and WHERE clauses for the tasks that use a calendar: one for waiting tasks, and
/// one for running tasks.
#[cfg(feature = "admin")]
pub(crate) fn active_calendar_users(db: &Db<'_>, name: &Name) -> [String; 2] {
    let waiting = calendar_users(db, name, (CALENDAR_LANES..UNTIMED_LANES).map(i64::from));
    [waiting, calendar_users(db, name, [super::lanes::OPEN_LANE.into()])]
}

fn calendar_users(db: &Db<'_>, name: &Name, lanes: impl IntoIterator<Item = i64>) -> String {
    format!(
        "{} WHERE t.lane IN ({}) AND t.schedulePlan LIKE '%{}%'",
        lanes::tasks_by_lane(db),
        listed(lanes, |lane| lane.to_string()),
        SchedulePlan::calendar_key(name),
    )
}
