//! A step's connection. If it turns out to be dead or read-only before the step has changed
//! anything, the statement is sent again on a new one.

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::{Borrowed, Connector, Source, WithoutPrimary, close_idle};
use crate::db::classify;
use crate::db::connection::{Connection, DriverRow};
use crate::db::error::{ErrorClass, Result};
use crate::db::value::Value;

pub(super) struct Reconnecting {
    source: Source,
    /// `None` after a failure to reconnect.
    borrowed: Option<Borrowed<Connector>>,
    /// The step has only read, outside a transaction, so any connection would do for the rest.
    is_unchanged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    Reads,
    /// It changes only its session, as by beginning a transaction.
    Prepares,
    /// One statement, which has done nothing if it was refused. If it was cut off, it may have.
    Writes,
    Unknown,
}

impl Effect {
    /// A `;` in a literal can only make the answer more careful.
    fn of_script(sql: &str) -> Self {
        let statements = sql.split(';').filter_map(|it| it.split_whitespace().next());
        let effects = statements.map(|verb| match verb {
            "SELECT" | "(SELECT" => Self::Reads,
            "SET" | "BEGIN" => Self::Prepares,
            _ => Self::Unknown,
        });
        effects.max().unwrap_or(Self::Unknown)
    }

    fn may_repeat_after(self, error: &sqlx::Error) -> bool {
        match self {
            Self::Reads | Self::Prepares => {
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
        // People act through such a store, seldom, and should never see the former primary.
        let borrowed = source.acquire(source.without_primary == WithoutPrimary::Read).await?;
        Ok(Self { source, borrowed: Some(borrowed), is_unchanged: true })
    }

    pub fn give_back(&mut self) {
        self.borrowed.take().into_iter().for_each(Borrowed::give_back);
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
        if !self.is_unchanged {
            return call(self.connection()?, statement).await;
        }
        let effect = effect(&statement.0);
        self.is_unchanged = effect == Effect::Reads;
        // A transaction would meet a read-only server too late to be sent again.
        if effect == Effect::Prepares && self.source.without_primary == WithoutPrimary::Wait {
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
        self.send(|_| Effect::Reads, (sql, arguments), |on, it| on.select(it.0, it.1)).await
    }

    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
        self.send(|_| Effect::Writes, (sql, arguments), |on, it| on.write(it.0, it.1)).await
    }

    async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        self.send(Effect::of_script, (sql, Vec::new()), |on, it| on.script(it.0)).await
    }

    async fn execute(&mut self, sql: String) -> sqlx::Result<u64> {
        self.send(|_| Effect::Unknown, (sql, Vec::new()), |on, it| on.execute(it.0)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_judged_by_its_riskiest_statement() {
        for (sql, effect) in [
            (" SELECT 1; SELECT 2;", Effect::Reads),
            ("SET wait_timeout = 2; BEGIN; SELECT 1", Effect::Prepares),
            ("SELECT 1; DELETE FROM Task", Effect::Unknown),
            ("SELECT 'a;SELECT'; COMMIT", Effect::Unknown),
            ("COMMIT; SET wait_timeout = 2", Effect::Unknown),
        ] {
            assert_eq!(Effect::of_script(sql), effect, "{sql}");
        }
    }
}
