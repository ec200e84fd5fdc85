//! Decides whether a signal was inserted after its task, without relying on the clock.
//!
//! `insertOrder` is a time, followed by 20 digits of `UUID_SHORT()`. That is a counter whose first
//! value depends on the server's id and start time, so close values come from one running server.

/// The difference between the first values of two starts that are 256 seconds apart.
const CLOSE: u64 = 1 << 32;
pub(super) const TASK_CREATED: &str =
    "(SELECT COALESCE(t.createTime + 0, 0) FROM Task AS t WHERE t.id = TaskSignal.taskId)";

/// Rows from one server are ordered by its counter. If the counter now lies between theirs, they are
/// only close by chance.
///
/// Other rows, and a task without an order, are matched by the `createTime` that a server notes when
/// it checks a new signal. A later time also counts, in case the task had not committed by then.
pub(super) fn follows_task() -> String {
    let [signal, task] = ["s", "t"].map(|row| format!("{row}.insertOrder % 100000000000000000000"));
    format!(
        "CASE WHEN ABS({signal} - {task}) < {CLOSE} \
         THEN {signal} > {task} OR ({signal} < UUID_SHORT() AND UUID_SHORT() < {task}) \
         ELSE s.isNew = 1 OR s.taskCreated = COALESCE(t.createTime + 0, 0) \
         OR s.insertOrder > t.insertOrder END"
    )
}
