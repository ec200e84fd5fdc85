//! The extension point for handlers that only wait for work in another process.

use tokio_util::sync::CancellationToken;

/// Changes how a worker treats handlers that have passed their work to another process.
///
/// A worker with an extension never drops a cancelled handler, because that would not stop the
/// work. It waits for the handler to return.
pub(crate) trait Extension: Send + Sync {
    /// Decides what to do with the attempt that has this fencing token. It is called once, after
    /// the handler has stopped and while the lease is still being renewed.
    fn disposition(&self, token: u64) -> Disposition;
}

/// What a worker does with an attempt whose handler has stopped.
#[derive(Debug, Default)]
pub(crate) enum Disposition {
    /// Record the outcome and release the lock.
    #[default]
    Record,
    /// Do the same, and then cancel this token.
    RecordAndSignal(CancellationToken),
    /// Record nothing and release nothing. The lease and the lock are left to expire.
    Abandon,
}
