//! Finding the lines that runs wait in, without reading through them.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::route::Route;
use taskbell_core::run::{RunKey, RunState};

use super::QueueStore;
use crate::db::Db;
use crate::db::batch::listed;
use crate::store::Result;
use crate::store::tables::task_run;

/// A page has this many rows for each line that the page before it had.
const ROWS_PER_LINE: usize = 8;
const MAX_PAGE_ROWS: usize = 1024;
/// Up to this many routes are looked up by name. For a list of one, MariaDB sorts the whole line.
const MAX_NAMED: usize = 32;
/// Who reads the list again only after this long for each row, reads 2,000 rows a second.
const REST_PER_ROW: Duration = Duration::from_micros(500);
const MAX_REST: Duration = Duration::from_secs(5);

/// The first of the runs that wait on one route at one priority.
#[derive(Clone, Debug)]
pub struct QueueHead {
    pub route: Route,
    pub priority: u8,
    pub since: Timestamp,
}

impl QueueHead {
    /// A time after `now` is from before the database's clock was set back.
    pub fn was_queued_by(&self, time: Timestamp, now: Timestamp) -> bool {
        self.since <= time || self.since > now
    }

    pub(super) fn place(&self) -> u8 {
        MAX_PRIORITY - self.priority
    }
}

#[derive(Debug)]
pub struct WaitingQueues {
    pub queues: Vec<QueueHead>,
    pub now: Timestamp,
    /// How long to go without asking again, for the cost to stay small with any number of queues.
    pub min_poll_interval: Duration,
}

/// The first run at one place of a line.
pub(crate) struct Head {
    pub line: String,
    place: u8,
    wake_at: Timestamp,
}

impl From<Head> for QueueHead {
    fn from(Head { line, place, wake_at: since }: Head) -> Self {
        let priority = MAX_PRIORITY.saturating_sub(place);
        Self { route: Route::from_key(&line), priority, since }
    }
}

impl QueueStore {
    /// The queues that hold runs, of all routes or of these.
    pub async fn waiting_queues(&self, routes: Option<&HashSet<Route>>) -> Result<WaitingQueues> {
        self.db
            .with_connection(async |db| {
                let filter = match routes.filter(|routes| (2..=MAX_NAMED).contains(&routes.len())) {
                    // Given only equalities, MySQL goes by averages and may read the whole index.
                    Some(routes) => format!(
                        "line IN ({}) AND place <= {MAX_PRIORITY}",
                        listed(routes, |it| db.literal(it.key())),
                    ),
                    None => "1 = 1".into(),
                };
                let (heads, rows) = heads(db, RunState::Queued, &filter).await?;
                let mut queues: Vec<QueueHead> = heads.into_iter().map(Into::into).collect();
                queues.retain(|queue| routes.is_none_or(|routes| routes.contains(&queue.route)));
                // After the runs, so that none is from the future. With no queue it matters to nobody.
                let now = if queues.is_empty() { Timestamp::now() } else { db.moment().await?.now };
                let rest = REST_PER_ROW.saturating_mul(rows as u32).min(MAX_REST);
                Ok(WaitingQueues { queues, now, min_poll_interval: rest })
            })
            .await
    }

    /// For each queue, up to a number of its first runs; with a time, of those queued by then.
    pub async fn queued_in(
        &self,
        queues: &[(QueueHead, Option<Timestamp>, usize)],
    ) -> Result<Vec<Vec<RunKey>>> {
        self.db
            .with_connection(async |db| {
                let select = |(number, (queue, until, most)): (
                    usize,
                    &(QueueHead, Option<Timestamp>, _),
                )| {
                    format!(
                        "SELECT {number}, taskId, shard FROM {} WHERE state = 'queued' AND line \
                         = {} AND place = {} {} ORDER BY wakeAt LIMIT {most}",
                        task_run::by_state(db),
                        db.literal(queue.route.key()),
                        queue.place(),
                        until
                            .map(|until| format!("AND wakeAt <= {}", db.literal(until)))
                            .unwrap_or_default(),
                    )
                };
                let selects: Vec<_> = queues.iter().enumerate().map(select).collect();
                let mut runs = vec![Vec::new(); queues.len()];
                for mut row in db.script(db.engine.union_all(&selects)).await? {
                    runs[row.int::<usize>()?].push(row.run_key()?);
                }
                Ok(runs)
            })
            .await
    }
}

/// Reads the index a page at a time, and seeks past the line that each page ends in. Also says
/// how many rows that read.
pub(crate) async fn heads(
    db: &mut Db<'_>,
    state: RunState,
    filter: &str,
) -> Result<(Vec<Head>, usize)> {
    let (mut heads, mut read, mut most) = (Vec::<Head>::new(), 0, ROWS_PER_LINE);
    loop {
        let past = heads.last().map(|Head { line, place, .. }| {
            let line = db.literal(line);
            format!("AND line >= {line} AND (line > {line} OR (line = {line} AND place > {place}))")
        });
        let sql = format!(
            "SELECT line, place, {wake_at} FROM {} WHERE state = '{}' AND {filter} {} \
             ORDER BY line, place, wakeAt LIMIT {most}",
            task_run::by_state(db),
            state.as_str(),
            past.unwrap_or_default(),
            wake_at = db.engine.select_time("wakeAt")
        );
        let (mut rows, known) = (db.script(sql).await?, heads.len());
        for row in &mut rows {
            let (line, place) = (row.text()?, row.int()?);
            if heads.last().is_none_or(|last| (&last.line, last.place) != (&line, place)) {
                let wake_at = row.time().unwrap_or_default();
                heads.push(Head { line, place, wake_at });
            }
        }
        read += rows.len();
        if rows.len() < most || heads.len() == known {
            return Ok((heads, read));
        }
        most = ((heads.len() - known) * ROWS_PER_LINE).min(MAX_PAGE_ROWS);
    }
}

/// The names of the lines that have runs in this state.
pub(crate) async fn lines(db: &mut Db<'_>, state: RunState) -> Result<Vec<String>> {
    let (heads, _) = heads(db, state, "1 = 1").await?;
    let mut lines: Vec<_> = heads.into_iter().map(|head| head.line).collect();
    lines.dedup();
    Ok(lines)
}
