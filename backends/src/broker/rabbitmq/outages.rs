//! Whether any of a process's connections cannot use the broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone, Default)]
pub struct Outages(Arc<AtomicUsize>);

/// Lasts until it is dropped.
pub struct Outage(Outages);

impl Outages {
    pub fn begin(&self) -> Outage {
        self.0.fetch_add(1, Ordering::Relaxed);
        Outage(self.clone())
    }

    pub fn are_none(&self) -> bool {
        self.0.load(Ordering::Relaxed) == 0
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
