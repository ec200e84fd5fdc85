//! Reads the chain that a task belongs to.

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::admin::graph::{self, Node, Tasks};
use taskbell_core::chain::Chain;
use taskbell_core::time;

use super::AdminStore;
use super::search::texts;
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::engine::Locking;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::{chains, task, task_round, task_run};

const MAX_TASKS: usize = 200;
const PERIODS_LISTED: usize = 14;

#[derive(Clone, Debug)]
pub struct ChainGraph {
    pub nodes: Vec<Node>,
    /// It has only the tasks nearest to the one that was asked for.
    pub is_truncated: bool,
    /// `None` if that task has no periods.
    pub period: Option<Timestamp>,
    /// Its latest periods, newest first.
    pub periods: Vec<Timestamp>,
}

impl AdminStore {
    /// Shows the task's last period before `before`, which is by default now.
    pub async fn chain_graph(&self, id: &str, before: Option<Timestamp>) -> Result<ChainGraph> {
        self.db
            .with_connection(async |db| {
                let at = db.moment().await?;
                let (tasks, is_truncated) = connected_tasks(db, id).await?;
                let mut members = HashMap::new();
                for row in tasks.values().flatten() {
                    members.insert(row.id.clone(), chains::member(db, row.clone()).await?);
                }
                let sql = format!(
                    "SELECT taskId, {} FROM {} WHERE taskId IN ({}) GROUP BY taskId",
                    db.engine.select_time("MIN(scheduledAt)"),
                    task_run::by_task(db),
                    listed(tasks.keys(), |id| db.literal(id)),
                );
                let mut open = HashMap::new();
                for mut row in db.script(sql).await? {
                    open.insert(row.text()?, row.time()?);
                }
                let draw = |chain: &Chain| {
                    let period_before = |time| graph::period_before(chain, id, time);
                    let past_now = time::after(at.now, time::INSTANT);
                    let period = period_before(before.unwrap_or(past_now));
                    let periods =
                        std::iter::successors(period_before(past_now), |time| period_before(*time));
                    ChainGraph {
                        nodes: graph::nodes(&tasks, chain, &open, id, period, at.now),
                        is_truncated,
                        period,
                        periods: periods.take(PERIODS_LISTED).collect(),
                    }
                };
                task_round::with_records(db, &mut Chain::new(members, at), draw).await
            })
            .await
    }
}

/// Follows parents and children, breadth first. Also returns whether it stopped early.
async fn connected_tasks(db: &mut Db<'_>, id: &str) -> Result<(Tasks, bool)> {
    task::get(db, id, Locking::None).await?;
    let mut tasks = Tasks::new();
    let mut wanted = vec![id.to_owned()];
    while !wanted.is_empty() && tasks.len() < MAX_TASKS {
        let later = wanted.split_off(wanted.len().min(MAX_TASKS - tasks.len()));
        let ids = Vec::from_iter(wanted.iter().map(String::as_str));
        let mut rows = task::by_ids(db, ids.clone(), Reading::WithoutData, Locking::None).await?;
        let mut next = [later, children_of(db, &ids).await?].concat();
        next.extend(rows.values().flat_map(|row| row.parents()));
        tasks.extend(ids.into_iter().map(|id| (id.to_owned(), rows.remove(id))));
        next.retain(|id| !tasks.contains_key(id));
        wanted = crate::store::tables::distinct(next);
    }
    Ok((tasks, !wanted.is_empty()))
}

pub(super) async fn children_of(db: &mut Db<'_>, parents: &[&str]) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT DISTINCT l.childId FROM TaskLink AS l JOIN Task AS t ON t.id = l.childId \
         WHERE l.parentId IN ({}) ORDER BY l.childId LIMIT {MAX_TASKS}",
        listed(parents, |id| db.literal(id)),
    );
    texts(db.script(sql).await?)
}
