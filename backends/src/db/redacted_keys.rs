//! The app's `redact` setting, for the writes of the history and the audit trail.

use std::sync::{Arc, Mutex};

use taskbell_core::redact::RedactedKeys;

/// The keys as they were when any pool of this database last read the controls. Stages that need no
/// other control save a statement that way.
#[derive(Clone, Default)]
pub struct LastRedactedKeys(Arc<Mutex<RedactedKeys>>);

impl LastRedactedKeys {
    pub fn get(&self) -> RedactedKeys {
        self.0.lock().unwrap().clone()
    }

    pub fn set(&self, keys: RedactedKeys) {
        *self.0.lock().unwrap() = keys;
    }
}
