//! The columns of `Task` that say what a task is and when it runs.

use taskbell_core::task::TaskRow;
use taskbell_core::task::status::{DONE, FAILED, INVALID, WAITING};
use taskbell_core::time::Moment;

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

pub(crate) fn insertion(task: &TaskRow, declaration: Option<&str>, at: Moment) -> Sql {
    let others = [
        set("id", &task.id),
        set("nextTriggerTime", task.progress.next_trigger_time.clone().map(CivilTime)),
        set("schedulePlan", task.progress.plan.to_column()),
        set("createTime", CivilTime::of(at)),
        set("declaration", declaration),
    ];
    Sql::insert("Task", definition_columns(task).into_iter().chain(others))
}

/// The start of an UPDATE that replaces the task's definition and its next time.
pub(crate) fn redefinition(task: &TaskRow) -> Sql {
    Sql::update("Task", definition_columns(task).into_iter().chain(timing_columns(task)))
}

/// The start of an UPDATE that replaces only the task's schedule and its next time.
pub(crate) fn rescheduling(task: &TaskRow) -> Sql {
    let schedule = [
        set("firstTriggerTime", task.first_trigger_time.clone().map(CivilTime)),
        set("cronString", &task.cron_string),
        set("timeZoneId", &task.time_zone_id),
    ];
    Sql::update("Task", schedule.into_iter().chain(timing_columns(task)))
}

/// An assignment that makes an ended task wait again, and leaves a paused one paused.
pub(crate) fn reviving() -> String {
    format!(
        "status = CASE WHEN status IN ({DONE}, {FAILED}, {INVALID}) THEN {WAITING} ELSE status END"
    )
}
