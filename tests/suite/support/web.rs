//! HTTP on loopback: calling a process, and being called by one.

use axum::Router;
use reqwest::{Client, redirect};
use tokio::net::TcpListener;

use crate::process::Process;
use crate::services::{DEADLINE, eventually};

/// It follows no redirect and keeps no cookie.
pub fn client() -> Client {
    #[allow(deprecated, reason = "the provider that the product uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder().redirect(redirect::Policy::none()).no_proxy();
    client.tls_certs_only([]).timeout(DEADLINE).build().unwrap()
}

/// Where a process listens, such as `http://127.0.0.1:40000`.
pub async fn origin_of(process: &Process) -> String {
    eventually("the process logs its address", async || {
        let log = process.log();
        let (address, _) = log.split_once("listening on ")?.1.split_once([' ', '\n', '"'])?;
        Some(format!("http://{address}"))
    })
    .await
}

/// Answers until the test ends, and gives its origin.
pub async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    origin
}
