//! Writes `TaskLog`, which holds the logs that are too long for the history. A fencing token
//! identifies the attempt.

use std::ops::Range;

use taskbell_core::log::Chunk;

use crate::db::Database;
use crate::db::sql::Sql;
use crate::store::Result;

#[derive(Clone)]
pub struct LogStore {
    pub(super) db: Database,
}

/// The next part of one attempt's log.
#[derive(Clone, Debug)]
pub struct LogWrite {
    pub token: u64,
    /// They replace whatever is stored from the first one on, so a write can be repeated.
    pub chunks: Vec<Chunk>,
    /// The log ends with the last chunk.
    pub is_last: bool,
    /// Stored chunks that lie wholly in this range are deleted.
    pub middle: Range<u64>,
}

impl LogStore {
    pub async fn write(&self, writes: &[LogWrite]) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let now = db.begin().await?.now;
                for LogWrite { token, chunks, is_last, middle } in writes {
                    let Some(first) = chunks.first() else { continue };
                    let sql = Sql::new(
                        "DELETE FROM TaskLog WHERE fencingToken = ? AND startsAt >= ? \
                         AND (startsAt >= ? OR endsAt <= ?)",
                    );
                    let sql = sql.bind(token).bind(first.start.min(middle.start));
                    db.write(sql.bind(first.start).bind(middle.end)).await?;
                    for (index, chunk) in chunks.iter().enumerate() {
                        let sql = Sql::new(
                            "INSERT INTO TaskLog (fencingToken, startsAt, endsAt, isLast, writtenAt, \
                             content) VALUES (?, ?, ?, ?, ?, ?)",
                        );
                        let sql = sql.bind(token).bind(chunk.start).bind(chunk.end());
                        let is_last = *is_last && index + 1 == chunks.len();
                        db.write(sql.bind(is_last).bind(now).bind(&chunk.text)).await?;
                    }
                }
                db.commit().await
            })
            .await
    }

    /// The position up to which an attempt's log is stored, if any of it is.
    pub async fn stored_end(&self, token: u64) -> Result<Option<u64>> {
        let sql = Sql::new(
            "SELECT endsAt FROM TaskLog WHERE fencingToken = ? ORDER BY startsAt DESC LIMIT 1",
        );
        let found =
            self.db.with_connection(async |db| db.select(sql.bind(token)).await).await?.pop();
        found.map(|mut row| row.int()).transpose()
    }
}
