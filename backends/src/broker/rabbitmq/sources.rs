//! The routes of one subscription, and which of them are paused. It outlives connections.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use taskbell_core::run::route::Route;
use tracing::warn;

pub struct Sources {
    namespace: String,
    app: String,
    all: Vec<Source>,
    indexes: HashMap<Route, usize>,
}

pub struct Source {
    pub queue: String,
    pub route: Route,
    /// `None` while it is paused.
    pub prefetch: Option<u16>,
    /// What was last logged about the queue, so that no retry repeats it.
    complaint: Option<String>,
}

impl Sources {
    pub fn new(namespace: &str, app: &str) -> Self {
        let (all, indexes) = Default::default();
        Self { namespace: namespace.to_owned(), app: app.to_owned(), all, indexes }
    }

    pub fn indexes(&self) -> Vec<usize> {
        (0..self.all.len()).collect()
    }

    /// Gives their indexes.
    pub fn resume(&mut self, routes: Vec<Route>, prefetch: u16) -> Vec<usize> {
        let resume = |route: Route| {
            let index = *self.indexes.entry(route.clone()).or_insert(self.all.len());
            if index == self.all.len() {
                let queue = route.queue_name(&self.namespace, &self.app);
                self.all.push(Source { queue, route, prefetch: None, complaint: None });
            }
            self.all[index].prefetch = Some(prefetch);
            index
        };
        routes.into_iter().map(resume).collect()
    }

    /// Gives their indexes.
    pub fn pause(&mut self, routes: &[Route]) -> Vec<usize> {
        let indexes: Vec<_> =
            routes.iter().filter_map(|it| self.indexes.get(it).copied()).collect();
        indexes.iter().for_each(|index| self.all[*index].prefetch = None);
        indexes
    }
}

impl Index<usize> for Sources {
    type Output = Source;

    fn index(&self, index: usize) -> &Source {
        &self.all[index]
    }
}

impl IndexMut<usize> for Sources {
    fn index_mut(&mut self, index: usize) -> &mut Source {
        &mut self.all[index]
    }
}

impl Source {
    pub fn complain(&mut self, complaint: Option<String>) {
        if let Some(text) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            warn!("the queue {} {text}", self.queue);
        }
        self.complaint = complaint;
    }
}
