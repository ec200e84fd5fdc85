//! Counts the runs in each state, at a cost that does not grow with the number of runs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use taskbell_core::run::RunState;
use taskbell_core::word::Word;

use super::QueueStore;
use crate::db::batch::listed;
use crate::store::Result;
use crate::store::tables::task_run;

/// A state with fewer runs than this is counted on every call.
const MAX_COUNTED: usize = 1000;
/// A larger count is cached for this long per run counted.
const CACHE_TTL_PER_RUN: Duration = Duration::from_millis(1);
/// A cached count also expires once one attempt has ended for every this many runs counted.
const RUNS_PER_ATTEMPT: usize = 2;

/// The cached count of each state that has many runs.
#[derive(Default)]
pub(crate) struct LargeCounts(HashMap<&'static str, Count>);

#[derive(Clone, Copy)]
struct Count {
    runs: usize,
    at: Instant,
    last_history_id: usize,
}

impl QueueStore {
    /// Returns the number of runs in each state. Large counts are cached, so they may be out of
    /// date.
    pub async fn run_counts(&self) -> Result<Vec<(RunState, usize)>> {
        self.db
            .with_connection(async |db| {
                let rows_in = |state: &RunState| {
                    format!("FROM {} WHERE state = '{}'", task_run::by_state(db), state.as_str())
                };
                let states: Vec<_> = RunState::ALL.iter().map(|it| (*it, rows_in(it))).collect();
                let capped = listed(&states, |(_, rows)| {
                    format!(
                        "(SELECT COUNT(*) FROM (SELECT 1 {rows} LIMIT {MAX_COUNTED}) AS counted)"
                    )
                });
                let sql = format!("SELECT (SELECT MAX(id) FROM TaskHistory), {capped}");
                let mut row = db.script_row(sql).await?;
                let last_history_id: usize = row.int()?;
                let is_fresh = |count: &Count| {
                    count.at.elapsed() < CACHE_TTL_PER_RUN * count.runs as u32
                        && last_history_id.abs_diff(count.last_history_id)
                            < count.runs / RUNS_PER_ATTEMPT
                };
                let mut counts = Vec::new();
                for (state, rows) in states {
                    let cached = self.large_counts.lock().unwrap().0.remove(state.as_str());
                    let mut runs = row.int()?;
                    if runs >= MAX_COUNTED {
                        let count = match cached.filter(is_fresh) {
                            Some(count) => count,
                            None => {
                                let runs = db
                                    .script_row(format!("SELECT COUNT(*) {rows}"))
                                    .await?
                                    .int()?;
                                Count { runs, at: Instant::now(), last_history_id }
                            }
                        };
                        self.large_counts.lock().unwrap().0.insert(state.as_str(), count);
                        runs = count.runs;
                    }
                    counts.push((state, runs));
                }
                Ok(counts)
            })
            .await
    }
}
