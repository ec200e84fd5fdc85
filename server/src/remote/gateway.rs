//! The way in for workers that reach nothing but a server. See docs/reference/gateway.md.
//!
//! `socket` and `polling` carry `message`s. The `door` opens a `session` for whoever proves the
//! app's token, and its `registration` puts a stand-in to work, whose runs are the `workload`.

mod auth;
mod clock;
mod connections;
mod handshake;
mod message;
mod polling;
mod registration;
mod session;
mod socket;
mod workload;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::get;
use serde_json::{Value, json};

use self::auth::{Admitted, Door};
pub use self::connections::Relays;
use self::message::{Code, Conn, Fault, Request};
use self::session::Session;
use crate::config::Live;

const MAX_SESSIONS: usize = 1000;

struct Gateway {
    live: Live,
    relays: Relays,
    door: Door,
    /// By id.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

pub fn router(live: Live, relays: Relays) -> Router {
    let gateway = Gateway { live, relays, door: Door::new(), sessions: Mutex::default() };
    Router::new()
        .route("/gateway/v1/socket", get(socket::upgrade))
        .route("/gateway/v1/messages", get(polling::poll).post(polling::post))
        .with_state(Arc::new(gateway))
}

impl Gateway {
    /// The body of the reply, with the session if the request has opened one.
    async fn answer(
        self: Arc<Self>,
        request: Request,
        session: Option<Arc<Session>>,
    ) -> Result<(Value, Option<Arc<Session>>), Fault> {
        match request {
            Request::Hello => Ok((json!({"challenge": self.door.challenge()}), None)),
            Request::Conn(conn) => self.open(&conn).map(|(body, opened)| (body, Some(opened))),
            Request::InSession(request) => {
                let session = session.ok_or_else(Fault::no_session)?;
                Ok((session.answer(&self, request).await?, None))
            }
        }
    }

    fn open(self: &Arc<Self>, conn: &Conn) -> Result<(Value, Arc<Session>), Fault> {
        let config = self.live.borrow().clone();
        let Admitted { app, config, token, proof } = self.door.admit(conn, &config)?;
        let session = Arc::new(Session::new(app, config, token, self.relays.lease()));
        let mut sessions = self.sessions.lock().unwrap();
        if sessions.values().filter(|other| other.app == session.app).count() >= MAX_SESSIONS {
            let cause = format!("this server has {MAX_SESSIONS} sessions for the app already");
            return Err(Code::Unavailable.because(cause));
        }
        sessions.insert(session.id.clone(), session.clone());
        let (gateway, watched) = (self.clone(), session.clone());
        tokio::spawn(async move {
            watched.watch_over(gateway.live.clone()).await;
            gateway.sessions.lock().unwrap().remove(&watched.id);
        });
        let body = json!({
            "proof": proof,
            "session": session.id,
            "lease_ms": session.lease.as_millis(),
            "heartbeat_ms": session.heartbeat_interval().as_millis(),
        });
        Ok((body, session))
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
