//! The columns of `Task` that say what a task is and when it runs.

use taskbell_core::task::TaskRow;
use taskbell_core::task::status::{DONE, FAILED, INVALID, WAITING};
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::batch::listed;
use crate::db::record::{TableRow, record};
use crate::db::sql::{Assignment, Sql, set};
use crate::db::value::CivilTime;

record! {
    pub(super) struct DefinitionRow in "Task" {
        columns {
            task_type: String = "type",
            first_trigger_time: Option<CivilTime> = "firstTriggerTime",
            cron_string: Option<String> = "cronString",
            time_zone_id: Option<String> = "timeZoneId",
            data_map: Option<String> = "dataMap",
            mutex_id: Option<String> = "mutexId",
            canary_version: Option<String> = "canaryVersion",
            context_map: Option<String> = "contextMap",
            options: Option<String> = "options",
            priority: i64 = "priority",
            group_id: Option<String> = "groupId",
        }
    }
}

fn definition_columns(task: &TaskRow) -> Vec<Assignment> {
    let row = DefinitionRow {
        task_type: task.task_type.clone(),
        first_trigger_time: task.first_trigger_time.clone().map(CivilTime),
        cron_string: task.cron_string.clone(),
        time_zone_id: task.time_zone_id.clone(),
        data_map: task.data_map.clone(),
        mutex_id: task.mutex_id.clone(),
        canary_version: task.canary_version.clone(),
        context_map: task.context_map.clone(),
        options: task.options.clone(),
        priority: task.priority,
        group_id: task.group_id.clone(),
    };
    row.into_columns()
}

/// Returns the assignments for the task's next fire time, and for the schedule that it was computed
/// from.
pub(crate) fn timing_columns(task: &TaskRow) -> [Assignment; 3] {
    [
        set("nextTriggerTime", task.progress.next_trigger_time.clone().map(CivilTime)),
        set("scheduleSeen", &task.progress.checked_key),
        set("schedulePlan", task.progress.plan.to_column()),
    ]
}

pub(crate) fn insertion(db: &Db<'_>, task: &TaskRow, declaration: Option<&str>, at: Moment) -> Sql {
    insertion_with(db, task, set("declaration", declaration), at)
}

fn insertion_with(db: &Db<'_>, task: &TaskRow, extra: Assignment, at: Moment) -> Sql {
    let others = [
        set("id", &task.id),
        set("nextTriggerTime", task.progress.next_trigger_time.clone().map(CivilTime)),
        set("schedulePlan", task.progress.plan.to_column()),
        set("createTime", CivilTime::of(at)),
        extra,
    ];
    Sql::insert(&db.engine.qualified("Task"), definition_columns(task).into_iter().chain(others))
}

/// Inserts the task, or else replaces its definition and moves its time, but not past the bound of
/// its burst. A new burst gets the bound `until`.
///
/// It is one statement, because two that an INSERT has refused would deadlock over their UPDATEs.
pub(crate) fn debounced_save(db: &Db<'_>, task: &TaskRow, until: CivilTime, at: Moment) -> Sql {
    let new = |column| db.engine.inserted(column);
    let definition =
        listed(definition_columns(task), |(column, _)| format!("{column} = {}", new(column)));
    // A time past the bound was set by an edit, which ends the burst.
    // This is the same before and after `debounceUntil` is assigned, so long as `status` is last.
    let bound = format!(
        "CASE WHEN Task.debounceUntil IS NULL OR Task.nextTriggerTime > Task.debounceUntil \
         OR Task.status IN ({DONE}, {FAILED}, {INVALID}) THEN {} \
         ELSE Task.debounceUntil END",
        new("debounceUntil")
    );
    let due = new("nextTriggerTime");
    let time = format!("CASE WHEN {due} < {bound} THEN {due} ELSE {bound} END");
    insertion_with(db, task, set("debounceUntil", until), at).then(&format!(
        " {} {definition}, debounceUntil = {bound}, \
         debounceAt = CASE WHEN Task.openRound IS NOT NULL THEN {time} END, \
         nextTriggerTime = CASE WHEN Task.openRound IS NULL THEN {time} ELSE Task.nextTriggerTime END, {}",
        db.engine.on_conflict("id"),
        reviving(),
    ))
}

/// The start of an UPDATE that replaces the task's definition and its next time.
pub(crate) fn redefinition(task: &TaskRow) -> Sql {
    Sql::update("Task", definition_columns(task).into_iter().chain(timing_columns(task)))
}

/// The start of an UPDATE that replaces only the task's schedule and its next time.
pub(crate) fn rescheduling(db: &Db<'_>, task: &TaskRow) -> Sql {
    let schedule = [
        set("firstTriggerTime", task.first_trigger_time.clone().map(CivilTime)),
        set("cronString", &task.cron_string),
        set("timeZoneId", &task.time_zone_id),
    ];
    Sql::update(&db.engine.qualified("Task"), schedule.into_iter().chain(timing_columns(task)))
}

/// An assignment that makes an ended task wait again, and leaves a paused one paused.
pub(crate) fn reviving() -> String {
    format!(
        "status = CASE WHEN Task.status IN ({DONE}, {FAILED}, {INVALID}) THEN {WAITING} \
         ELSE Task.status END"
    )
}
