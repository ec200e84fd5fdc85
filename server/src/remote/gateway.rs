//! The endpoint for workers that connect only to a server. See docs/reference/gateway.md.
//!
//! `socket` and `polling` carry the `message`s. `auth` checks the app's gateway token, which opens
//! a `session`. The worker's `registration` then starts a proxy, and the session tracks the proxy's
//! `runs`. `wake` needs no session.

mod auth;
mod batch;
mod clock;
mod error;
mod handshake;
mod message;
mod paging;
mod polling;
mod registration;
mod results;
mod runs;
mod session;
mod socket;
mod steps;
mod wake;
mod websocket;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::{get, post};
use serde_json::json;
use tokio::sync::mpsc;

use self::auth::{Authenticated, Authenticator};
use self::error::{ErrorCode, GatewayError};
use self::message::{Conn, Request, to_body};
use self::session::Session;
use super::connections::AppConnections;
use crate::config::LiveConfig;
use crate::web::api::dto::RawJson;

/// For each app on this server.
const MAX_SESSIONS: usize = 1000;

struct Gateway {
    live: LiveConfig,
    connections: AppConnections,
    authenticator: Authenticator,
    /// Takes the name of an app that this server should poll now.
    wake_ups: mpsc::Sender<String>,
    /// By id.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

pub fn router(
    live: LiveConfig,
    connections: AppConnections,
    wake_ups: mpsc::Sender<String>,
) -> Router {
    let gateway = Gateway {
        live,
        connections,
        authenticator: Authenticator::new(),
        wake_ups,
        sessions: Mutex::default(),
    };
    Router::new()
        .route("/gateway/v1/socket", get(socket::upgrade))
        .route("/gateway/v1/messages", get(polling::poll).post(polling::post))
        .route("/gateway/v1/wake", post(wake::post))
        .with_state(Arc::new(gateway))
}

impl Gateway {
    /// Returns the body of the reply, and the session if the request has opened one.
    async fn answer(
        self: Arc<Self>,
        request: Request,
        session: Option<Arc<Session>>,
    ) -> Result<(RawJson, Option<Arc<Session>>), GatewayError> {
        match request {
            Request::Hello => {
                Ok((to_body(json!({"challenge": self.authenticator.challenge()})), None))
            }
            Request::Conn(conn) => self.open(&conn).map(|(body, opened)| (body, Some(opened))),
            Request::InSession(request) => {
                let session = session.ok_or_else(GatewayError::no_session)?;
                Ok((session.answer(&self, request).await?, None))
            }
        }
    }

    fn open(self: &Arc<Self>, conn: &Conn) -> Result<(RawJson, Arc<Session>), GatewayError> {
        let config = self.live.borrow().clone();
        let Authenticated { app, config, token, proof } =
            self.authenticator.authenticate(conn, &config)?;
        let session = Arc::new(Session::new(app, config, token, self.connections.lease()));
        let mut sessions = self.sessions.lock().unwrap();
        if sessions.values().filter(|other| other.app == session.app).count() >= MAX_SESSIONS {
            let cause = format!("this server has {MAX_SESSIONS} sessions for the app already");
            return Err(ErrorCode::Unavailable.because(cause));
        }
        sessions.insert(session.id.clone(), session.clone());
        let gateway = self.clone();
        let watched = session.clone();
        tokio::spawn(async move {
            watched.supervise(gateway.live.clone()).await;
            gateway.sessions.lock().unwrap().remove(&watched.id);
        });
        let body = json!({
            "proof": proof,
            "session": session.id,
            "lease_ms": session.lease.as_millis(),
            "heartbeat_ms": session.heartbeat_interval().as_millis(),
            "max_batch": batch::MAX_MESSAGES,
        });
        Ok((to_body(body), session))
    }

    fn session(&self, id: &str) -> Option<Arc<Session>> {
        self.sessions.lock().unwrap().get(id).cloned()
    }

    fn end_sessions_of(&self, app: &str, worker: &str) {
        for session in self.sessions.lock().unwrap().values() {
            if session.app == app && session.worker() == Some(worker) {
                session.end("it has connected again");
            }
        }
    }
}
