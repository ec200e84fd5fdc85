//! A loopback server that receives the callbacks of all merchants.

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use serde_json::Value;
use tokio::sync::watch;

use crate::services::eventually;
use crate::support::web;

/// How the merchant `acme` answers. The others always accept.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Acme {
    #[default]
    Down,
    /// It answers once it is up.
    Hanging,
    Up,
}

#[derive(Default)]
struct State {
    acme: Acme,
    /// Each request's `Idempotency-Key`, in the order of arrival.
    keys: Vec<String>,
}

pub struct Merchants {
    pub url: String,
    state: watch::Sender<State>,
}

impl Merchants {
    pub async fn start() -> Self {
        let state = watch::Sender::new(State::default());
        let shared = state.clone();
        let receive = async move |Path(merchant): Path<String>,
                                  headers: HeaderMap,
                                  body: String| {
            let key = headers["idempotency-key"].to_str().unwrap();
            let body: Value = body.parse().unwrap();
            let event = body["event"].as_str().unwrap();
            assert_eq!(key, format!("{merchant}-{}-{event}", body["order"]));
            shared.send_modify(|state| state.keys.push(key.into()));
            if merchant != "acme" {
                return StatusCode::OK;
            }
            let mut changes = shared.subscribe();
            let acme = changes.wait_for(|state| state.acme != Acme::Hanging).await.unwrap().acme;
            if acme == Acme::Up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        };
        Self { url: web::serve(Router::new().route("/{merchant}", post(receive))).await, state }
    }

    pub fn set(&self, acme: Acme) {
        self.state.send_modify(|state| state.acme = acme);
    }

    /// The keys that start with `prefix`, in the order of arrival.
    pub fn received(&self, prefix: &str) -> Vec<String> {
        self.state.borrow().keys.iter().filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    pub async fn until_received(&self, prefix: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} callbacks {prefix}… have arrived"), async || {
            Some(self.received(prefix)).filter(|keys| keys.len() >= count)
        })
        .await
    }
}
