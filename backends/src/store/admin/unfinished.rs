//! Finds the rounds that have not succeeded by their `finish_by`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::admin::issue::{self, Issue, MAX_COUNTED};
use taskbell_core::chain::{Chain, Lateness};
use taskbell_core::task::TaskRow;
use taskbell_core::time::Moment;
use taskbell_core::{rules, time};

use super::AdminStore;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::{chains, task_round};

/// How many tasks to check in one database operation. Each task needs its own queries.
const BATCH_TASKS: usize = 25;
/// An edit to a parent, or a failed backfill, can make a task late before its next deadline.
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// A cache of the tasks that were on time, each with its row and the time of its next check.
#[derive(Clone, Default)]
pub(crate) struct OnTime(Arc<Mutex<HashMap<String, (TaskRow, Timestamp)>>>);

impl AdminStore {
    pub(super) async fn unfinished(&self, at: Moment) -> Result<Vec<Issue>> {
        let tasks = self.db.with_connection(async |db| tasks_with_deadlines(db, at).await).await?;
        let mut on_time = self.on_time.0.lock().unwrap().clone();
        on_time.retain(|_, (_, until)| {
            (at.now..=time::after(at.now, MAX_CHECK_INTERVAL)).contains(until)
        });
        let is_known = |task: &TaskRow| on_time.get(&task.id).is_some_and(|(row, _)| row == task);
        let mut needs_records = Vec::new();
        let mut late = Vec::new();
        for (task, since) in tasks {
            if !task.is_recurring() && !task.has_parents() {
                late.push((Chain::of_one(task.clone(), at).lateness(&task.id, since), task));
            } else if !is_known(&task)
                && (task.is_recurring() || !rules::ignores_parents(&task, at))
            {
                needs_records.push((task, since));
            }
        }
        for batch in needs_records.chunks(BATCH_TASKS) {
            self.db
                .with_connection(async |db| {
                    for (task, since) in batch {
                        let lateness = lateness(db, task, *since, at).await?;
                        if lateness.rounds.is_empty() {
                            let latest = time::after(at.now, MAX_CHECK_INTERVAL);
                            let until =
                                lateness.next_deadline.map_or(latest, |next| next.min(latest));
                            on_time.insert(task.id.clone(), (task.clone(), until));
                        }
                        late.push((lateness, task.clone()));
                    }
                    Ok(())
                })
                .await?;
        }
        *self.on_time.0.lock().unwrap() = on_time;
        Ok(issue::unfinished(late))
    }
}

/// Returns the tasks with a `finish_by` that may be late, each with the time it was linked or
/// created.
async fn tasks_with_deadlines(db: &mut Db<'_>, at: Moment) -> Result<Vec<(TaskRow, Timestamp)>> {
    let sql = Sql::new(format!(
        "SELECT {create_time}, \
             (SELECT {linked_at} FROM TaskLink AS l WHERE l.childId = t.id), {} \
         FROM Task AS t {} WHERE t.finishKey <= ? ORDER BY t.finishKey LIMIT {MAX_COUNTED}",
        Reading::WithoutData.columns(db),
        db.engine.force_index("IX_Task_finish"),
        create_time = db.engine.select_time("t.createTime"),
        linked_at = db.engine.select_time("MIN(l.linkedAt)")
    ));
    let mut tasks = Vec::new();
    for mut row in db.select(sql.bind(CivilTime::of(at))).await? {
        let created_at = row.get::<CivilTime>()?.in_zone(at.column_zone);
        let since = row.optional_time()?.or(created_at).unwrap_or(at.now);
        tasks.extend(row.task()?.map(|task| (task, since)));
    }
    Ok(tasks)
}

async fn lateness(
    db: &mut Db<'_>,
    task: &TaskRow,
    since: Timestamp,
    at: Moment,
) -> Result<Lateness> {
    let mut chain = chains::chain(db, task, at).await?;
    if task.progress.round > 0 && task_round::last_recorded(db, &task.id).await?.is_none() {
        // The task has had no round since its `finish_by` was set, so use its history.
        for record in task_round::records_in_history(db, task).await? {
            chain.records.add(&task.id, record);
        }
    }
    task_round::with_records(db, &mut chain, |chain| chain.lateness(&task.id, since)).await
}
