//! Keeps the data that an operator passed to a round that failed, so that a rerun gets the same
//! data.

use std::collections::{BTreeSet, HashMap};

use taskbell_core::run::history::Entry;
use taskbell_core::run::request::Request;

use crate::db::Db;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::task_request;

/// Returns the data to store with each entry. Only one entry of each round gets it.
pub(crate) async fn data_to_keep(
    db: &mut Db<'_>,
    entries: &[Entry],
) -> Result<Vec<Option<String>>> {
    let failed = entries.iter().filter(|entry| entry.fails_round_manually());
    let ids: BTreeSet<_> = failed.map(|entry| &entry.task_id).collect();
    let mut by_round = HashMap::new();
    if !ids.is_empty() {
        let sql = format!(
            "SELECT q.roundId, q.request FROM {} WHERE q.roundId IS NOT NULL",
            task_request::of_batch(db),
        );
        for mut row in db.select_batch(sql, ids.iter().map(|id| cells![id]).collect()).await? {
            let round_id = row.text()?;
            if let Ok(request) = row.json::<Request>() {
                by_round.insert(round_id, request.given_data());
            }
        }
    }
    let take = |entry: &Entry| {
        by_round.remove(entry.round_id.as_ref().filter(|_| entry.fails_round_manually())?)
    };
    Ok(entries.iter().map(take).collect())
}

pub(crate) async fn given_data(
    db: &mut Db<'_>,
    task_id: &str,
    round_id: &str,
) -> Result<Option<String>> {
    let sql = Sql::new(format!(
        "SELECT h.givenData FROM TaskHistory AS h {} WHERE h.taskId = ? AND h.roundId = ? \
         AND h.givenData IS NOT NULL ORDER BY h.id DESC LIMIT 1",
        db.engine.force_index("IX_TaskHistory_task"),
    ));
    let found = db.select(sql.bind(task_id).bind(round_id)).await?.pop();
    found.map(|mut row| row.text()).transpose()
}
