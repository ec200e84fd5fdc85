//! Cancelling a write that takes too long, from another connection.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use tracing::debug;

use super::Db;
use super::connection::Connection;
use super::engine::Engine;
use super::error::Result;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// A write that has timed out still gets this many times what a trivial query takes just then. On
/// a busy machine or a slow network, that tells slow from stuck.
const GRACE_ROUND_TRIPS: u32 = 5;

pub struct WriteTimer<'a> {
    engine: &'a dyn Engine,
    /// Without it, writes take as long as they take.
    cancel_script: Option<String>,
    /// Opened when first needed.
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

    /// `write` is not polled while a cancellation is on its way, so none hits a later statement.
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

    /// Gives the time that the script took.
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
