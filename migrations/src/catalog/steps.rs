//! The columns that tie a run to its steps, and a signal to its task.

use super::TASK;
use super::change::{Change, column, sqlite_trigger};
use super::flow_control::INSERT_ORDER;

pub const STEPS: &[Change] = &[
    column("TaskRun", "stepsId", "bigint NULL", "INTEGER"),
    column("TaskRun", "suspension", "text NULL", "TEXT"),
    column("TaskRun", "commits", "int NOT NULL DEFAULT 0", "INTEGER NOT NULL DEFAULT 0"),
    column("TaskHistory", "stepsId", "bigint NULL", "INTEGER"),
    // A signal must not reach a later task with the same id. MySQL compares the two rows' order,
    // because creating a trigger there can need the SUPER privilege.
    column("TaskSignal", "insertOrder", INSERT_ORDER, "INTEGER DEFAULT 0"),
    sqlite_trigger(
        TASK,
        "Task_drops_old_signals",
        "AFTER INSERT ON Task BEGIN DELETE FROM TaskSignal WHERE taskId = NEW.id; END",
    ),
];
