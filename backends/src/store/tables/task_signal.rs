//! `TaskSignal`: the signals that no run has taken yet. Queries name it `s`.

use taskbell_core::limits::JSON_BYTES;
use taskbell_core::run::signal::{NewSignal, Signal};

use crate::db::Db;
use crate::db::row::Row;
use crate::db::sql::{Sql, set};
use crate::store::Result;

pub(crate) fn insertion(db: &Db<'_>, signal: &NewSignal) -> Sql {
    let NewSignal { task_id, name, data } = signal;
    Sql::insert(
        &db.engine.qualified("TaskSignal"),
        [set("taskId", task_id), set("name", name), set("data", data)],
    )
}

/// The FROM and WHERE clauses for the unread signals of the task with this id, which is `t`.
/// `task_id` is SQL. Signals to an earlier task with the same id are left out.
pub(crate) fn of_task(db: &Db<'_>, task_id: &str) -> String {
    format!(
        "FROM Task AS t {} {} TaskSignal AS s {} ON s.taskId = {task_id} WHERE t.id = {task_id} AND {}",
        db.engine.force_index("PRIMARY"),
        db.engine.ordered_join(),
        db.engine.force_index("IX_TaskSignal_task"),
        db.engine.signal_follows_task(),
    )
}

/// The select list that [`Row::signal`] reads.
pub(crate) fn columns(db: &Db<'_>) -> String {
    // One more than the limit is enough to detect an oversized value.
    let sent_at = db.engine.select_time("s.sentAt");
    format!("s.id, RTRIM(s.name), SUBSTR(s.data, 1, {}), {sent_at}", JSON_BYTES + 1)
}

impl Row {
    pub(crate) fn signal(&mut self) -> Result<Signal> {
        Ok(Signal {
            id: self.int()?,
            name: self.text()?,
            data: self.optional_text()?,
            sent_at: self.time()?,
        })
    }
}

/// Returns the oldest signal with one of these names, if that round of the task is still open.
pub(crate) async fn oldest(
    db: &mut Db<'_>,
    task_id: &str,
    round_id: &str,
    names: &[String],
) -> Result<Option<Signal>> {
    let mut signals = Vec::new();
    for name in names {
        let sql = Sql::new(format!(
            "SELECT {} {} AND t.openRound = ? AND s.name = ? ORDER BY s.id LIMIT 1",
            columns(db),
            of_task(db, "?"),
        ));
        for mut row in db.select(sql.bind(task_id).bind(task_id).bind(round_id).bind(name)).await? {
            signals.push(row.signal()?);
        }
    }
    Ok(signals.into_iter().min_by_key(|signal| signal.id))
}

/// Returns false if another run has taken it.
pub(crate) async fn take(db: &mut Db<'_>, id: u64) -> Result<bool> {
    Ok(db.write(Sql::new("DELETE FROM TaskSignal WHERE id = ?").bind(id)).await? == 1)
}
