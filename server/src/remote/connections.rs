//! Each app's connections for its remote workers. They are open only while they are in use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use taskbell::Error;
use taskbell::remote::{RemoteWorkers, lock_location};

use crate::config::{AppConfig, Config};

type Opened = Option<(AppConfig, Weak<RemoteWorkers>)>;

/// Cheap to clone.
#[derive(Clone)]
pub struct AppConnections {
    /// The configuration at start-up, for the settings that need a restart.
    config: Arc<Config>,
    /// Each app has its own lock, so that a database that hangs blocks only that app.
    apps: Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<Opened>>>>>,
}

impl AppConnections {
    pub fn new(config: &Arc<Config>) -> Self {
        Self { config: config.clone(), apps: Arc::default() }
    }

    pub fn lease(&self) -> Duration {
        self.config.lease
    }

    /// The namespace and lock service, on which all of an app's live workers must agree.
    pub fn lock_scope(&self, name: &str, app: &AppConfig) -> Result<String, Error> {
        let location = lock_location(&self.config.settings(name, app))?;
        Ok(format!("{} {location}", self.config.namespace))
    }

    /// Returns the app's connections. It opens them if they are closed or its settings changed.
    pub async fn connect(&self, name: &str, app: &AppConfig) -> Result<Arc<RemoteWorkers>, Error> {
        let opened = self.apps.lock().unwrap().entry(name.to_owned()).or_default().clone();
        let mut opened = opened.lock().await;
        let current = opened.as_ref().filter(|(config, _)| config.same_but_for_gateway_tokens(app));
        if let Some(remote) = current.and_then(|(_, remote)| remote.upgrade()) {
            return Ok(remote);
        }
        let remote = Arc::new(RemoteWorkers::connect(self.config.settings(name, app)).await?);
        *opened = Some((app.clone(), Arc::downgrade(&remote)));
        Ok(remote)
    }
}
