//! Reads and purges attempts' logs.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::log::{self, CUT_MARK, Chunk, MAX_CHUNK_BYTES};
use taskbell_core::run::history::Outcome;
use taskbell_core::run::{Holder, Phase};
use taskbell_core::time;

use super::AdminStore;
use super::purge::Purged;
use super::terms::Terms;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task_history, task_run};

const BYTES_PER_PAGE: u64 = 1 << 20;
const CHUNKS_PER_PURGE: usize = 100;
const END_IS_MISSING: &str = "\n… the rest was not stored; these are the last known lines …\n";

/// Selects the newest of a task's attempts that has all the given values.
#[derive(Clone, Debug, Default)]
pub struct AttemptFilter {
    pub round: Option<u32>,
    pub shard: Option<u32>,
    pub phase: Option<Phase>,
    pub attempt: Option<u32>,
    pub token: Option<u64>,
}

/// A page of an attempt's log.
#[derive(Clone, Debug)]
pub struct LogPage {
    pub round: u32,
    pub shard: u32,
    pub phase: Option<Phase>,
    pub attempt: u32,
    pub holder: Holder,
    /// How and when the attempt ended. `None` while it runs.
    pub ended: Option<(Outcome, Timestamp)>,
    pub error: Option<String>,
    pub text: String,
    /// The position after `text`.
    pub next: u64,
    /// More is stored already.
    pub has_more: bool,
}

impl AdminStore {
    /// Reads an attempt's log from the position `from`. Returns `None` if no attempt matches.
    pub async fn log(
        &self,
        task_id: &str,
        filter: &AttemptFilter,
        from: u64,
    ) -> Result<Option<LogPage>> {
        self.db
            .with_connection(async |db| {
                let Some(mut page) = find_attempt(db, task_id, filter).await? else {
                    return Ok(None);
                };
                let output = std::mem::take(&mut page.text);
                let Stored { mut chunks, is_whole, has_more } =
                    chunks_from(db, page.holder.token, from).await?;
                let is_stored = !chunks.is_empty();
                // A running attempt whose output has just become too long will store its log soon.
                if !is_stored && (page.ended.is_some() || !output.starts_with(CUT_MARK)) {
                    let start = if output.starts_with(CUT_MARK) { from } else { 0 };
                    chunks.push(Chunk { start, text: output.clone() });
                }
                page.has_more = has_more;
                (page.text, page.next) = log::join(&chunks, from);
                if is_stored && page.ended.is_some() && !is_whole && !page.has_more {
                    page.text.extend([END_IS_MISSING, output.trim_start_matches(CUT_MARK)]);
                }
                Ok(Some(page))
            })
            .await
    }

    /// Deletes a page of the chunks that were written more than `retention` ago.
    pub async fn purge_logs(&self, retention: Duration, after: Option<u64>) -> Result<Purged<u64>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let sql = Sql::new(format!(
                    "SELECT fencingToken, {written_at} FROM TaskLog WHERE fencingToken > ? \
                     ORDER BY fencingToken, startsAt LIMIT {CHUNKS_PER_PURGE}",
                    written_at = db.engine.select_time("writtenAt")
                ));
                let cutoff = time::before(now, retention);
                let after = after.unwrap_or(0);
                let mut chunks = Vec::new();
                for mut row in db.select(sql.bind(after)).await? {
                    chunks.push((row.int::<u64>()?, row.time()?));
                }
                // Tokens increase with time, so the pass ends at a page with nothing old.
                let is_old = |written_at: Timestamp| written_at < cutoff;
                let goes_on = chunks.iter().any(|(_, at)| is_old(*at) || *at > now);
                let Some((last, _)) = chunks.last().filter(|_| goes_on) else {
                    return Ok(Purged { deleted: 0, next: None });
                };
                let sql = Sql::new("DELETE FROM TaskLog WHERE fencingToken > ? AND fencingToken <= ? AND writtenAt < ?");
                let deleted = db.write(sql.bind(after).bind(last).bind(cutoff)).await?;
                Ok(Purged { deleted: deleted as usize, next: Some(*last) })
            })
            .await
    }
}

/// Returns the attempt with its `output` as the text. A running one comes first.
async fn find_attempt(
    db: &mut Db<'_>,
    task_id: &str,
    filter: &AttemptFilter,
) -> Result<Option<LogPage>> {
    let terms = |token_column: &str| {
        let terms = Terms::new(db).and("taskId = ?", Some(task_id)).and("round = ?", filter.round);
        let terms = terms.and("shard = ?", filter.shard).and("attempt = ?", filter.attempt);
        let terms =
            terms.and("step = ?", filter.phase).and(&format!("{token_column} = ?"), filter.token);
        let is_shard = filter.shard.is_some() && filter.phase.is_none();
        terms.when(is_shard, "COALESCE(step, '') NOT IN ('before', 'after')").sql()
    };
    let running = format!(
        "SELECT r.output, r.logBytes, {} FROM {} WHERE {} AND state = 'leased' ORDER BY shard LIMIT 1",
        task_run::columns(db),
        task_run::by_task(db),
        terms("token"),
    );
    let ended = format!(
        "SELECT {} FROM TaskHistory AS h {} WHERE {} AND startedAt IS NOT NULL ORDER BY id DESC LIMIT 1",
        task_history::columns(db),
        db.engine.force_index("IX_TaskHistory_task"),
        terms("fencingToken"),
    );
    let page = |round, shard, phase, attempt, holder, text: Option<String>| LogPage {
        round,
        shard,
        phase,
        attempt,
        holder,
        ended: None,
        error: None,
        text: text.unwrap_or_default(),
        next: 0,
        has_more: false,
    };
    if let Some(mut row) = db.script(running).await?.pop() {
        let (mut output, log_bytes, run) = (row.optional_text()?, row.optional_int()?, row.run()?);
        // Only the log keeps its positions, so the text after it is left for the end.
        if let Some((output, bytes)) = output.as_mut().zip(log_bytes) {
            output.truncate(output.floor_char_boundary(bytes as usize));
        }
        let phase = Some(run.phase).filter(|phase| matches!(phase, Phase::Before | Phase::After));
        return Ok(run
            .holder
            .map(|holder| page(run.round, run.key.shard, phase, run.attempt, holder, output)));
    }
    let Some(mut row) = db.script(ended).await?.pop() else { return Ok(None) };
    let entry = row.entry()?;
    Ok(entry.holder.map(|holder| LogPage {
        ended: Some((entry.outcome, entry.ended_at)),
        error: entry.error,
        ..page(entry.round, entry.shard, entry.phase, entry.attempt, holder, entry.output)
    }))
}

/// A page of what `TaskLog` holds of a log.
#[derive(Default)]
struct Stored {
    /// They include one that ends where the page starts, so there are none only if the log is not
    /// stored.
    chunks: Vec<Chunk>,
    /// The log ends with them.
    is_whole: bool,
    has_more: bool,
}

async fn chunks_from(db: &mut Db<'_>, token: u64, from: u64) -> Result<Stored> {
    let mut stored = Stored::default();
    let mut start = from.saturating_sub(MAX_CHUNK_BYTES);
    // A page goes on after the part that was left out.
    loop {
        let end = start.saturating_add(BYTES_PER_PAGE).min(i64::MAX as u64);
        let sql = Sql::new(
            "SELECT startsAt, content, isLast FROM TaskLog WHERE fencingToken = ? \
             AND startsAt >= ? AND startsAt < ? AND endsAt >= ? ORDER BY startsAt",
        );
        for mut row in db.select(sql.bind(token).bind(start).bind(end).bind(from)).await? {
            stored.chunks.push(Chunk { start: row.int()?, text: row.text()? });
            stored.is_whole = row.flag()?;
        }
        let sql = Sql::new(
            "SELECT startsAt FROM TaskLog WHERE fencingToken = ? AND startsAt >= ? ORDER BY startsAt LIMIT 1",
        );
        let next = db.select(sql.bind(token).bind(end)).await?.pop();
        stored.has_more = next.is_some();
        let bytes: usize = stored.chunks.iter().map(|chunk| chunk.text.len()).sum();
        match next {
            Some(mut row) if (bytes as u64) < BYTES_PER_PAGE / 2 => start = row.int()?,
            _ => return Ok(stored),
        }
    }
}
