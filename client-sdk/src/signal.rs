//! Being asked to stop.

/// Resolves at the next Ctrl-C or SIGTERM. It listens from the call, not from the first poll.
#[cfg(unix)]
pub fn stop_signal() -> impl Future<Output = ()> + Send {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).expect("a process may listen for SIGINT and SIGTERM");
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt()), listen(SignalKind::terminate()));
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
    tokio::signal::ctrl_c().await.expect("a process may listen for Ctrl-C");
}
