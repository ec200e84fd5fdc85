//! Decides whether a signal was inserted after its task, without relying on the clock.
//!
//! `insertOrder` is a time, followed by 20 digits of `UUID_SHORT()`. That is a counter whose first
//! value depends on the server's id and start time, so close values come from one running server.

/// The difference between the first values of two starts that are 256 seconds apart.
const CLOSE: u64 = 1 << 32;

/// A row from the server that is running now follows one from before its start or from another
/// server. The time decides only between rows of two earlier servers.
///
/// A task without an order is known by its `createTime`, which a server notes on each new signal.
pub(super) fn follows_task() -> String {
    let [signal, task] = ["s", "t"].map(|row| format!("{row}.insertOrder % 100000000000000000000"));
    let is_current = |counter| format!("(UUID_SHORT() - {counter} BETWEEN 0 AND {CLOSE})");
    let (signal_is_current, task_is_current) = (is_current(&signal), is_current(&task));
    format!(
        "CASE WHEN t.insertOrder IS NULL \
         THEN s.isNew = 1 OR s.taskCreated = COALESCE(t.createTime + 0, 0) \
         WHEN {signal_is_current} <> {task_is_current} THEN {signal_is_current} \
         WHEN ABS({signal} - {task}) < {CLOSE} THEN {signal} > {task} \
         ELSE COALESCE(s.insertOrder > t.insertOrder, TRUE) END"
    )
}
