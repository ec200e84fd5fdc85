//! Finding the due queues of an app that has many queues and few due tasks, by the tasks' times.

use std::collections::BTreeMap;

use taskbell_core::time::Moment;

use super::DueHead;
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::value::CivilTime;
use crate::store::Result;
use crate::store::tables::task::lanes;
use crate::store::tables::task::lanes::{EDITED_LANE, UNTIMED_LANES};

/// If this many rows are found, the caller scans the queues instead.
const MAX_DUE: usize = 256;
/// How many upcoming tasks are read from each lane. Others with the same fire time are found when
/// they are due.
const UPCOMING: usize = 4;
/// A condition for each status that a waiting task can have.
const WAITING_STATUSES: [&str; 3] = ["status = 0", "status = 1", "status IS NULL"];

/// The queues that are due, and some of those that are next. `None` if too many tasks are due.
pub(crate) async fn heads_by_time(db: &mut Db<'_>, at: Moment) -> Result<Option<Vec<DueHead>>> {
    let now = db.literal(CivilTime::of(at));
    let timed = listed(0..UNTIMED_LANES, |lane| lane.to_string());
    let untimed = listed(UNTIMED_LANES..=EDITED_LANE, |lane| lane.to_string());
    let mut parts = vec![format!("lane IN ({untimed}) LIMIT {MAX_DUE}")];
    for status in WAITING_STATUSES {
        parts.push(format!(
            "lane IN ({timed}) AND {status} AND nextTriggerTime <= {now} LIMIT {MAX_DUE}"
        ));
        parts.extend((0..UNTIMED_LANES).map(|lane| {
            format!(
                "lane = {lane} AND {status} AND nextTriggerTime > {now} \
                 ORDER BY nextTriggerTime LIMIT {UPCOMING}"
            )
        }));
    }
    let tasks = lanes::tasks_by_time(db);
    let columns = format!(
        "{next_trigger_time}, lane, typeKey, canaryKey",
        next_trigger_time = db.engine.select_time("nextTriggerTime")
    );
    let select = |part| format!("SELECT {columns} FROM {tasks} WHERE {part}");
    let selects: Vec<_> = parts.iter().map(select).collect();
    let rows = db.script(db.engine.union_all(&selects)).await?;
    if rows.len() >= MAX_DUE {
        return Ok(None);
    }
    let mut queues = BTreeMap::new();
    for mut row in rows {
        let time = row.civil_time()?;
        let queue: (u8, _, _) = (row.int()?, row.optional_bytes()?, row.optional_bytes()?);
        let first = queues.entry(queue).or_insert_with(|| time.clone());
        *first = first.take().min(time);
    }
    let heads = queues.into_iter().map(|((lane, task_type, canary_version), time)| DueHead {
        time,
        lane,
        task_type: task_type.unwrap_or_default(),
        canary_version,
        tasks: 1,
    });
    Ok(Some(heads.collect()))
}
