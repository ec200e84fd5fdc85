//! Tracks whether any of this process's connections cannot use a link, and why.

use std::sync::{Arc, Mutex, Weak};

/// The cause of each current outage. `None` until a connection has been tried.
#[derive(Clone, Default)]
pub struct Outages(Arc<Mutex<Option<Vec<Weak<str>>>>>);

/// An outage lasts until this value is dropped.
pub type Outage = Arc<str>;

impl Outages {
    pub fn connected(&self) {
        self.0.lock().unwrap().get_or_insert_default();
    }

    pub fn begin(&self, cause: String) -> Outage {
        let outage = Outage::from(cause);
        let mut causes = self.0.lock().unwrap();
        let causes = causes.get_or_insert_default();
        causes.retain(|cause| cause.strong_count() > 0);
        causes.push(Arc::downgrade(&outage));
        outage
    }

    pub fn state(&self) -> Option<Result<(), String>> {
        let cause = self.0.lock().unwrap().as_ref()?.iter().find_map(Weak::upgrade);
        Some(cause.map_or(Ok(()), |cause| Err(cause.to_string())))
    }
}
