//! An operation's connection. If it turns out to be dead or read-only before the operation has
//! changed anything, the statement is sent again on a new connection.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use taskbell_migrations::driver::{Connection, DriverRow};

use super::{Borrowed, Connector, Source, WithoutPrimary, close_idle};
use crate::db::classify;
use crate::db::error::{ErrorClass, Result};
use crate::db::value::Value;

pub(super) struct Reconnecting {
    source: Source,
    /// `None` after a failure to reconnect.
    borrowed: Option<Borrowed<Connector>>,
    /// The operation has only read so far, outside a transaction, so it can continue on any
    /// connection.
    has_only_read: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    Reads,
    /// Changes only the session, for example by beginning a transaction.
    ChangesSession,
    /// A single write. It had no effect if the server rejected it, but may have had one if the
    /// connection broke.
    Writes,
    Unknown,
}

impl Effect {
    /// A `;` inside a literal can only make the result more conservative.
    fn of_script(sql: &str) -> Self {
        let statements = sql.split(';').filter_map(|statement| statement.split_whitespace().next());
        let effects = statements.map(|verb| match verb {
            "SELECT" | "(SELECT" => Self::Reads,
            "SET" | "BEGIN" => Self::ChangesSession,
            _ => Self::Unknown,
        });
        effects.max().unwrap_or(Self::Unknown)
    }

    fn may_repeat_after(self, error: &sqlx::Error) -> bool {
        match self {
            Self::Reads | Self::ChangesSession => {
                classify(error) == ErrorClass::ReadOnly
                    || classify(error) == ErrorClass::Disconnected
            }
            Self::Writes => classify(error) == ErrorClass::ReadOnly,
            Self::Unknown => false,
        }
    }
}

type Statement = (String, Vec<Value>);

impl Reconnecting {
    pub async fn new(source: Source) -> Result<Self> {
        // A store that may read replicas serves operators' occasional requests. It always checks
        // its connection, so that they never read from a former primary.
        let borrowed = source.acquire(source.without_primary == WithoutPrimary::Read).await?;
        Ok(Self { source, borrowed: Some(borrowed), has_only_read: true })
    }

    pub fn give_back(&mut self) {
        if let Some(borrowed) = self.borrowed.take() {
            borrowed.give_back();
        }
    }

    fn connection(&mut self) -> sqlx::Result<&mut dyn Connection> {
        Ok(&mut *self.borrowed.as_mut().ok_or_else(not_connected)?.get().connection)
    }

    async fn acquire_checked(&mut self) -> Result<()> {
        self.borrowed = Some(Box::pin(self.source.acquire(true)).await?);
        Ok(())
    }

    async fn send<T: Send>(
        &mut self,
        effect: impl FnOnce(&str) -> Effect,
        statement: Statement,
        call: for<'a> fn(&'a mut dyn Connection, Statement) -> BoxFuture<'a, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        if !self.has_only_read {
            return call(self.connection()?, statement).await;
        }
        let effect = effect(&statement.0);
        self.has_only_read = effect == Effect::Reads;
        // Check the connection first, because once a transaction has begun it is too late to retry
        // on another server.
        if effect == Effect::ChangesSession && self.source.without_primary == WithoutPrimary::Wait {
            self.give_back();
            self.acquire_checked().await.map_err(std::io::Error::other)?;
        }
        let error = match call(self.connection()?, statement.clone()).await {
            Err(error) if effect.may_repeat_after(&error) => error,
            answer => return answer,
        };
        self.borrowed = None;
        close_idle(&self.source.pool);
        self.acquire_checked().await.map_err(|_| error)?;
        call(self.connection()?, statement).await
    }
}

fn not_connected() -> std::io::Error {
    std::io::ErrorKind::NotConnected.into()
}

#[async_trait]
impl Connection for Reconnecting {
    async fn select(
        &mut self,
        sql: String,
        arguments: Vec<Value>,
    ) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        self.send(
            |_| Effect::Reads,
            (sql, arguments),
            |connection, (sql, arguments)| connection.select(sql, arguments),
        )
        .await
    }

    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
        self.send(
            |_| Effect::Writes,
            (sql, arguments),
            |connection, (sql, arguments)| connection.write(sql, arguments),
        )
        .await
    }

    async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        self.send(Effect::of_script, (sql, Vec::new()), |connection, (sql, _)| {
            connection.script(sql)
        })
        .await
    }

    async fn execute(&mut self, sql: String) -> sqlx::Result<u64> {
        self.send(
            |_| Effect::Unknown,
            (sql, Vec::new()),
            |connection, (sql, _)| connection.execute(sql),
        )
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_judged_by_its_riskiest_statement() {
        for (sql, effect) in [
            (" SELECT 1; SELECT 2;", Effect::Reads),
            ("SET wait_timeout = 2; BEGIN; SELECT 1", Effect::ChangesSession),
            ("SELECT 1; DELETE FROM Task", Effect::Unknown),
            ("SELECT 'a;SELECT'; COMMIT", Effect::Unknown),
            ("COMMIT; SET wait_timeout = 2", Effect::Unknown),
        ] {
            assert_eq!(Effect::of_script(sql), effect, "{sql}");
        }
    }
}
