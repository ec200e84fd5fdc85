//! Each app's connections for its remote workers, open only while it has some.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use taskbell::Error;
use taskbell::remote::RemoteWorkers;

use crate::config::{AppConfig, Config};

type Opened = Option<(AppConfig, Weak<RemoteWorkers>)>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Relays {
    /// As it was at the start, for the settings that need a restart.
    config: Arc<Config>,
    /// Each has a lock of its own, so that a database that hangs holds up only its app.
    apps: Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<Opened>>>>>,
}

impl Relays {
    pub fn new(config: &Arc<Config>) -> Self {
        Self { config: config.clone(), apps: Arc::default() }
    }

    pub fn lease(&self) -> Duration {
        self.config.lease
    }

    /// What all of an app's live workers must agree on.
    pub fn lock_scope(&self, name: &str, app: &AppConfig) -> Result<String, Error> {
        Ok(format!("{} {}", self.config.namespace, self.config.settings(name, app).lock_place()?))
    }

    pub async fn of(&self, name: &str, app: &AppConfig) -> Result<Arc<RemoteWorkers>, Error> {
        let opened = self.apps.lock().unwrap().entry(name.to_owned()).or_default().clone();
        let mut opened = opened.lock().await;
        let current = opened.as_ref().filter(|(config, _)| config.same_but_for_gateway_tokens(app));
        if let Some(relay) = current.and_then(|(_, relay)| relay.upgrade()) {
            return Ok(relay);
        }
        let relay = Arc::new(RemoteWorkers::connect(self.config.settings(name, app)).await?);
        *opened = Some((app.clone(), Arc::downgrade(&relay)));
        Ok(relay)
    }
}
