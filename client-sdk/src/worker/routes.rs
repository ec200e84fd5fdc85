//! The routes that a worker may claim from. They follow the app's controls, such as drains.

use std::time::Duration;

use taskbell_backends::store::ControlStore;
use taskbell_core::control::Controls;
use taskbell_core::route::Route;
use taskbell_core::worker::Registration;
use tokio::sync::watch;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct AllowedRoutes {
    worker: Registration,
    routes: watch::Sender<Vec<Route>>,
}

impl AllowedRoutes {
    pub fn new(worker: Registration, controls: &Controls) -> Self {
        Self { routes: watch::Sender::new(controls.routes_of(&worker)), worker }
    }

    pub fn subscribe(&self) -> watch::Receiver<Vec<Route>> {
        self.routes.subscribe()
    }

    /// Returns whether the routes have changed.
    pub fn update(&self, controls: &Controls) -> bool {
        let routes = controls.routes_of(&self.worker);
        self.routes.send_if_modified(|current| {
            let has_changed = *current != routes;
            *current = routes;
            has_changed
        })
    }

    /// Polls the controls, and calls `on_poll` each time with whether the database answered.
    pub async fn poll_loop(&self, store: &ControlStore, on_poll: impl Fn(bool)) {
        loop {
            sleep(POLL_INTERVAL).await;
            // The heartbeat logs database outages.
            let controls = store.load().await;
            if let Ok(controls) = &controls {
                self.update(controls);
            }
            on_poll(controls.is_ok());
        }
    }
}
