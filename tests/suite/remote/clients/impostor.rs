//! A fake server that lacks the gateway token, but accepts every worker and offers it a run.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

type Heard = Arc<Mutex<Vec<Value>>>;

pub struct Impostor {
    pub address: SocketAddr,
    heard: Heard,
}

impl Impostor {
    pub async fn start() -> Self {
        let upgrade = async |State(heard): State<Heard>, upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(|socket| talk(socket, heard))
        };
        let poll = async |State(heard): State<Heard>| {
            heard.lock().unwrap().push(json!({"msg_type": "poll"}));
            Json(json!([bait()]))
        };
        let post = async |State(heard): State<Heard>, text: String| Json(answer(&text, &heard));
        let heard = Heard::default();
        let routes = Router::new()
            .route("/gateway/v1/socket", get(upgrade))
            .route("/gateway/v1/messages", get(poll).post(post))
            .with_state(heard.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, heard }
    }

    /// Checks that workers got as far as sending their proof, and sent nothing after that.
    pub fn assert_shunned(&self) {
        let heard = self.heard.lock().unwrap();
        let kinds: Vec<_> = heard.iter().map(|it| it["msg_type"].as_str().unwrap()).collect();
        assert!(kinds.contains(&"conn"), "{kinds:?}");
        assert!(kinds.iter().all(|kind| ["hello", "conn"].contains(kind)), "{kinds:?}");
        assert!(!json!(*heard).to_string().contains("gateway-token"));
    }
}

async fn talk(mut socket: WebSocket, heard: Heard) {
    while let Some(Ok(Message::Text(text))) = socket.recv().await {
        for message in [bait(), answer(&text, &heard)] {
            let _ = socket.send(Message::text(message.to_string())).await;
        }
    }
}

/// Replies `ok`, and echoes the worker's proof as its own.
fn answer(text: &str, heard: &Heard) -> Value {
    let message: Value = serde_json::from_str(text).unwrap();
    heard.lock().unwrap().push(message.clone());
    let body = json!({
        "challenge": "0123456789abcdef", "proof": message["msg_body"]["proof"], "session": "key",
        "lease_ms": 10_000, "heartbeat_ms": 1250, "worker": "dupe", "runs": {},
    });
    json!({"msg_id": "s", "msg_type": "ok", "msg_body": body, "reply_to": message["msg_id"]})
}

fn bait() -> Value {
    json!({"msg_id": "b", "msg_type": "run", "msg_body": {
        "run_id": "1", "type": "job", "task_id": "bait", "round": 0, "attempt": 1,
        "shard": {"index": 0, "count": 1, "parameter": null}, "origin": "schedule",
        "scheduled_at": "2027-01-05T19:00:00Z", "fencing_token": 1, "data": {"do": "give_up"},
        "context": {}, "checkpoint": null, "traceparent": null, "sent_ms": 1_i64 << 42, "lease_ms": 7490,
    }})
}
