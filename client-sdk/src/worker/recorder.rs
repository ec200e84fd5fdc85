//! What a worker tells of itself for its metrics.

use taskbell_core::run::Run;
use taskbell_core::run::history::Entry;
use taskbell_core::worker::Registration;

/// Is given the app's name with each sign.
pub(crate) type Meter = Box<dyn Fn(&str, Sign) + Send + Sync>;

#[cfg_attr(not(feature = "metrics"), allow(dead_code))]
pub(crate) enum Sign<'a> {
    Joined(&'a Registration),
    Left(&'a Registration),
    /// `broker` is `None` if it has none.
    Reaches {
        database: bool,
        broker: Option<bool>,
    },
    HandlerStarted(&'a Run),
    HandlerStopped,
    Recorded(&'a Entry),
}
