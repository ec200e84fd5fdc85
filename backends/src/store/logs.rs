//! Writes `TaskLog`, which holds the logs that are too long for the history. A fencing token
//! identifies the attempt.

use std::ops::Range;

use jiff::Timestamp;
use taskbell_core::log::Chunk;

use crate::db::error::ErrorClass;
use crate::db::sql::Sql;
use crate::db::{Database, Db};
use crate::store::Result;

#[derive(Clone)]
pub struct LogStore {
    pub(super) db: Database,
}

/// The next part of one attempt's log.
#[derive(Clone, Debug)]
pub struct LogWrite {
    pub token: u64,
    /// How often the attempt had been taken over. A write is ignored once a later holder has
    /// written.
    pub takeovers: u32,
    /// They replace whatever is stored from the first one on, so a write can be repeated.
    pub chunks: Vec<Chunk>,
    /// The log ends with the last chunk.
    pub is_last: bool,
    /// Stored chunks that lie wholly in this range are deleted.
    pub middle: Range<u64>,
}

/// Where a stored log ends, and who wrote that.
#[derive(Clone, Copy, Debug)]
pub struct LogEnd {
    pub position: u64,
    pub takeovers: u32,
}

impl LogStore {
    pub async fn write(&self, writes: &[LogWrite]) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let now = db.begin().await?.now;
                for write in writes {
                    if stored_end(db, write.token)
                        .await?
                        .is_none_or(|end| end.takeovers <= write.takeovers)
                    {
                        replace_end(db, write, now).await?;
                    }
                }
                db.commit().await
            })
            .await
    }

    /// Returns `None` if nothing of an attempt's log is stored, or if the account may not read logs,
    /// and so cannot write any.
    pub async fn stored_end(&self, token: u64) -> Result<Option<LogEnd>> {
        match self.db.with_connection(async |db| stored_end(db, token).await).await {
            Err(error) if error.class() == ErrorClass::Denied => Ok(None),
            found => found,
        }
    }
}

async fn stored_end(db: &mut Db<'_>, token: u64) -> Result<Option<LogEnd>> {
    let sql = Sql::new(
        "SELECT endsAt, takeovers FROM TaskLog WHERE fencingToken = ? ORDER BY startsAt DESC LIMIT 1",
    );
    let found = db.select(sql.bind(token)).await?.pop();
    found.map(|mut row| Ok(LogEnd { position: row.int()?, takeovers: row.int()? })).transpose()
}

async fn replace_end(db: &mut Db<'_>, write: &LogWrite, now: Timestamp) -> Result<()> {
    let LogWrite { token, takeovers, chunks, is_last, middle } = write;
    let Some(first) = chunks.first() else { return Ok(()) };
    let delete = |range| {
        Sql::new(format!("DELETE FROM TaskLog WHERE fencingToken = ? AND {range}")).bind(token)
    };
    db.write(delete("startsAt >= ?").bind(first.start)).await?;
    if !middle.is_empty() {
        db.write(delete("startsAt >= ? AND endsAt <= ?").bind(middle.start).bind(middle.end))
            .await?;
    }
    for (index, chunk) in chunks.iter().enumerate() {
        let sql = Sql::new(
            "INSERT INTO TaskLog (fencingToken, startsAt, endsAt, takeovers, isLast, writtenAt, content) \
             VALUES (?, ?, ?, ?, ?, ?, ?)",
        );
        let sql = sql.bind(token).bind(chunk.start).bind(chunk.end()).bind(takeovers);
        let is_last = *is_last && index + 1 == chunks.len();
        db.write(sql.bind(is_last).bind(now).bind(&chunk.text)).await?;
    }
    Ok(())
}
