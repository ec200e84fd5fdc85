//! An HTTP client and a loopback HTTP server for tests.

use axum::Router;
use reqwest::{Client, redirect};
use tokio::net::TcpListener;

use crate::process::Process;
use crate::services::{DEADLINE, eventually};

/// Returns a client that follows no redirects and keeps no cookies.
pub fn client() -> Client {
    #[allow(deprecated, reason = "the provider that the product uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder().redirect(redirect::Policy::none()).no_proxy();
    client.tls_certs_only([]).timeout(DEADLINE).build().unwrap()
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
