//! An HTTP client and a loopback HTTP server for tests.

use axum::Router;
use reqwest::{Certificate, Client, redirect};
use tokio::net::TcpListener;

use crate::process::Process;
use crate::services::{DEADLINE, eventually};

pub fn install_tls_provider() {
    #[allow(deprecated, reason = "the provider that the product uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Returns a client that follows no redirects and keeps no cookies.
pub fn client() -> Client {
    client_trusting([])
}

pub fn client_trusting(roots: impl IntoIterator<Item = Certificate>) -> Client {
    install_tls_provider();
    let client = Client::builder().redirect(redirect::Policy::none()).no_proxy();
    client.tls_certs_only(roots).tls_info(true).timeout(DEADLINE).build().unwrap()
}

/// Waits for a process to log its address, and returns it, such as `http://127.0.0.1:40000`.
pub async fn origin_of(process: &Process) -> String {
    eventually("the process logs its address", async || {
        let log = process.log();
        let (address, _) = log.split_once("listening on ")?.1.split_once([' ', '\n', '"'])?;
        Some(format!("http://{address}"))
    })
    .await
}

/// Serves `routes` until the test ends, and returns the origin.
pub async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    origin
}
