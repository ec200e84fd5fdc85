//! The routes of one subscription, and which of them are paused. This state survives reconnections.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use taskbell_core::route::Route;
use tracing::warn;

use super::link::Link;

/// Routes are only ever added, so a route's index never changes.
pub struct Routes {
    namespace: String,
    app: String,
    all: Vec<SubscribedRoute>,
    indexes: HashMap<Route, usize>,
}

pub struct SubscribedRoute {
    /// The plain name.
    pub queue: String,
    pub route: Route,
    /// `None` while it is paused.
    pub prefetch: Option<u16>,
    /// The last warning about the queue, so that retries do not repeat it.
    warning: Option<String>,
}

impl Routes {
    pub fn new(namespace: &str, app: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            app: app.to_owned(),
            all: Vec::new(),
            indexes: HashMap::new(),
        }
    }

    pub fn indexes(&self) -> Vec<usize> {
        (0..self.all.len()).collect()
    }

    /// Adds or resumes the routes, and returns their indexes.
    pub fn resume(&mut self, routes: Vec<Route>, prefetch: u16) -> Vec<usize> {
        let resume = |route: Route| {
            let index = *self.indexes.entry(route.clone()).or_insert(self.all.len());
            if index == self.all.len() {
                let queue = route.queue_name(&self.namespace, &self.app);
                self.all.push(SubscribedRoute { queue, route, prefetch: None, warning: None });
            }
            self.all[index].prefetch = Some(prefetch);
            index
        };
        routes.into_iter().map(resume).collect()
    }

    /// Pauses the routes, and returns the indexes of those that are subscribed.
    pub fn pause(&mut self, routes: &[Route]) -> Vec<usize> {
        let indexes: Vec<_> =
            routes.iter().filter_map(|route| self.indexes.get(route).copied()).collect();
        for index in &indexes {
            self.all[*index].prefetch = None;
        }
        indexes
    }
}

impl Index<usize> for Routes {
    type Output = SubscribedRoute;

    fn index(&self, index: usize) -> &SubscribedRoute {
        &self.all[index]
    }
}

impl IndexMut<usize> for Routes {
    fn index_mut(&mut self, index: usize) -> &mut SubscribedRoute {
        &mut self.all[index]
    }
}

impl SubscribedRoute {
    /// Logs the warning unless it repeats the last one. `None` means that the queue works.
    pub fn set_warning(&mut self, link: &Link, warning: Option<String>) {
        if let Some(text) = warning.as_ref().filter(|_| warning != self.warning) {
            warn!("the queue {} {text}", link.name(&self.queue));
        }
        self.warning = warning;
    }
}
