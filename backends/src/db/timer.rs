//! Cancelling a write that takes too long, from another connection.

use std::pin::pin;
use std::time::{Duration, Instant};

use taskbell_migrations::driver::Connection;
use tokio::time::timeout;
use tracing::debug;

use super::Db;
use super::engine::Engine;
use super::error::Result;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// A write that has timed out gets extra time: this many times what a trivial query currently
/// takes. That avoids cancelling a write that is only slow because of a busy machine or a slow
/// network.
const GRACE_ROUND_TRIPS: u32 = 5;

pub struct WriteTimer<'a> {
    engine: &'a dyn Engine,
    /// If it is `None`, writes have no timeout.
    cancel_script: Option<String>,
    /// The connection that sends the cancellation. It is opened when first needed.
    connection: Option<Box<dyn Connection>>,
    pub timeout: Duration,
    pub has_cancelled: bool,
}

impl<'a> WriteTimer<'a> {
    pub fn new(engine: &'a dyn Engine, cancel_script: Option<String>) -> Self {
        Self {
            engine,
            cancel_script,
            connection: None,
            timeout: Duration::ZERO,
            has_cancelled: false,
        }
    }

    /// Awaits `write`, and cancels its statement if it times out. `write` is not polled while a
    /// cancellation is in flight, so the cancellation cannot hit a later statement.
    pub async fn watch<T>(&mut self, write: impl Future<Output = T>) -> T {
        let mut write = pin!(write);
        if self.cancel_script.is_none() {
            return write.await;
        }
        loop {
            if let Ok(answer) = timeout(self.timeout, &mut write).await {
                return answer;
            }
            let grace = Box::pin(self.run("SELECT 1".into())).await * GRACE_ROUND_TRIPS;
            if let Ok(answer) = timeout(grace.min(CANCEL_TIMEOUT), &mut write).await {
                return answer;
            }
            self.has_cancelled = true;
            Box::pin(self.run(self.cancel_script.clone().unwrap_or_default())).await;
        }
    }

    /// Runs a script on the second connection, and returns how long it took.
    async fn run(&mut self, script: String) -> Duration {
        let running = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.engine.connect().await?,
            };
            let sent = Instant::now();
            connection.script(script).await?;
            self.connection = Some(connection);
            Result::<_>::Ok(sent.elapsed())
        };
        match timeout(CANCEL_TIMEOUT, running).await {
            Ok(Ok(took)) => took,
            Ok(Err(error)) => {
                debug!(%error, "cannot cancel a write that has timed out");
                Duration::ZERO
            }
            Err(_) => CANCEL_TIMEOUT,
        }
    }
}

impl<'a> Db<'a> {
    /// Sets a savepoint. Returns a timer that can cancel this connection's later statements.
    pub async fn savepoint_with_timer(&mut self, savepoint: &str) -> Result<WriteTimer<'a>> {
        let Some(control) = self.engine.wait_control() else {
            self.savepoint(savepoint).await?;
            return Ok(WriteTimer::new(self.engine, None));
        };
        let mut row =
            self.script_row(format!("SAVEPOINT {savepoint}; {}", control.identify)).await?;
        Ok(WriteTimer::new(self.engine, Some((control.cancel)(row.int()?, row.int()?))))
    }

    /// Makes statements wait for locks as briefly as the database allows.
    pub async fn shorten_lock_waits(&mut self) -> Result<()> {
        if let Some(control) = self.engine.wait_control() {
            self.script(control.shorten_lock_waits).await?;
        }
        Ok(())
    }

    pub async fn restore_lock_waits(&mut self) -> Result<()> {
        if let Some(control) = self.engine.wait_control() {
            self.script(control.restore_lock_waits).await?;
        }
        Ok(())
    }
}
