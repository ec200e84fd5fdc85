//! Waits for the signal that stops a process.

/// Resolves at the next Ctrl-C or SIGTERM. It listens from the call, not from the first poll.
#[cfg(unix)]
pub fn stop_signal() -> impl Future<Output = ()> + Send {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).expect("cannot listen for SIGINT and SIGTERM");
    let mut interrupt = listen(SignalKind::interrupt());
    let mut terminate = listen(SignalKind::terminate());
    async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Resolves at the next Ctrl-C.
#[cfg(not(unix))]
pub async fn stop_signal() {
    tokio::signal::ctrl_c().await.expect("cannot listen for Ctrl-C");
}
