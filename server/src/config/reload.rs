//! Reloads the configuration of a running server when it changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;

use super::Config;
use crate::logging::one_line;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CONFIRM_DELAY: Duration = Duration::from_millis(300);

/// The latest valid configuration.
pub type LiveConfig = watch::Receiver<Arc<Config>>;

type LoadResult = Result<Config, String>;

/// Polls the configuration. Unlike a file watcher, this also detects a swapped symlink or a new
/// secret file.
pub struct Reloader {
    path: Option<PathBuf>,
    started_with: Config,
}

impl Reloader {
    pub fn new(path: Option<&Path>, config: &Config) -> Self {
        Self { path: path.map(Path::to_owned), started_with: config.clone() }
    }

    /// Sends each valid new configuration, until all receivers are dropped.
    pub async fn watch(self, edits: watch::Sender<Arc<Config>>) {
        let mut handled: LoadResult = Ok(self.started_with.clone());
        let mut previous = handled.clone();
        while !edits.is_closed() {
            tokio::time::sleep(if previous == handled { POLL_INTERVAL } else { CONFIRM_DELAY })
                .await;
            let reading = self.read().await;
            // Wait for two identical reads in a row, because an editor may be halfway through
            // saving.
            if std::mem::replace(&mut previous, reading.clone()) != reading || reading == handled {
                continue;
            }
            match &reading {
                Err(error) => {
                    warn!(error, "the configuration is broken; keeping the last good one")
                }
                Ok(config) => {
                    for setting in self.needing_restart(config) {
                        warn!("{setting} was changed, which takes effect at the next start");
                    }
                    edits.send_replace(Arc::new(config.clone()));
                }
            }
            handled = reading;
        }
    }

    async fn read(&self) -> LoadResult {
        let path = self.path.clone();
        let loading = tokio::task::spawn_blocking(move || Config::load(path.as_deref()));
        loading.await.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| one_line(&error))
    }

    fn needing_restart(&self, new: &Config) -> impl Iterator<Item = &'static str> {
        let old = &self.started_with;
        let settings = [
            ("listen", old.listen != new.listen),
            ("tls_cert_file", old.tls.is_some() != new.tls.is_some()),
            ("broker_url", old.broker_url != new.broker_url),
            ("lock_url", old.lock_url != new.lock_url),
            ("namespace", old.namespace != new.namespace),
            ("poll_interval", old.poll_interval != new.poll_interval),
            ("lease", old.lease != new.lease),
        ];
        settings.into_iter().filter_map(|(name, changed)| changed.then_some(name))
    }
}
