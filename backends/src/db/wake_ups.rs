//! Wake-ups through the database, for an app without a broker.

use std::sync::Arc;

use tokio::sync::watch;

use super::Database;
use super::engine::{Audience, Engine};

/// Sends wake-ups, on an engine that has a way to. The default sends none.
#[derive(Clone, Default)]
pub struct Notifier(Option<Arc<dyn Engine>>);

impl Notifier {
    pub(crate) fn notify(&self, audience: Audience) {
        if let Some(engine) = &self.0 {
            engine.notify(audience);
        }
    }

    /// Waits briefly until the wake-ups are sent. Call it before the process exits.
    pub async fn flush(&self) {
        if let Some(engine) = &self.0 {
            engine.flush_notifications().await;
        }
    }
}

/// Replaces the broker's wake-ups, where the database can report writes or pass on a [`Notifier`]'s.
pub struct WriteWatcher(Option<watch::Receiver<()>>);

impl WriteWatcher {
    #[cfg(feature = "admin")]
    pub fn are_reported(&self) -> bool {
        self.0.is_some()
    }

    pub async fn next(&mut self) {
        if let Some(writes) = &mut self.0
            && writes.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

impl Database {
    pub fn notifier(&self) -> Notifier {
        Notifier(Some(self.engine.clone()))
    }

    pub fn watch_writes(&self, audience: Option<Audience>) -> WriteWatcher {
        WriteWatcher(self.engine.watch_writes().or_else(|| self.engine.listen(audience?)))
    }
}
