//! How a handler ends.

use std::fmt::Display;
use std::time::Duration;

/// A handler's result. `Ok(())` completes the run, and `?` on any error asks for a retry.
pub type Outcome = Result<(), Stop>;

/// Why a handler did not complete its run.
// It converts from every error, so it cannot be one itself.
#[derive(Debug)]
#[non_exhaustive]
pub enum Stop {
    /// Try again after the backoff. This counts against `max_attempts`.
    Retry(anyhow::Error),
    /// Try again after this delay. This does not count against `max_attempts`.
    Snooze(Duration),
    /// Fail the run now, even if attempts are left.
    GiveUp(anyhow::Error),
    /// The handler saw that it was cancelled. The reason for the cancellation decides what happens
    /// to the run.
    Interrupted,
    /// The run waits for a [`delay`](crate::Context::delay) or a
    /// [signal](crate::Context::wait_for_signal). Only those calls return this.
    Suspended,
}

impl Stop {
    /// [`Stop::Retry`] with a message.
    pub fn retry(cause: impl Display) -> Self {
        Self::Retry(anyhow::anyhow!("{cause:#}"))
    }

    /// [`Stop::GiveUp`] with a message.
    pub fn give_up(cause: impl Display) -> Self {
        Self::GiveUp(anyhow::anyhow!("{cause:#}"))
    }
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Retry(error.into())
    }
}
