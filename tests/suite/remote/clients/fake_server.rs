//! A fake server that lacks the gateway token, but accepts every worker and offers it a run.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

type Received = Arc<Mutex<Vec<Value>>>;

pub struct FakeServer {
    pub address: SocketAddr,
    received: Received,
}

impl FakeServer {
    pub async fn start() -> Self {
        let upgrade = async |State(received): State<Received>, upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(|socket| serve_socket(socket, received))
        };
        let poll = async |State(received): State<Received>| {
            received.lock().unwrap().push(json!({"msg_type": "poll"}));
            Json(json!([offered_run()]))
        };
        let post =
            async |State(received): State<Received>, text: String| Json(answer(&text, &received));
        let received = Received::default();
        let routes = Router::new()
            .route("/gateway/v1/socket", get(upgrade))
            .route("/gateway/v1/messages", get(poll).post(post))
            .with_state(received.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, received }
    }

    /// Checks that workers got as far as sending their proof, and sent nothing after that.
    pub fn assert_workers_rejected_it(&self) {
        let received = self.received.lock().unwrap();
        let kinds: Vec<_> =
            received.iter().map(|message| message["msg_type"].as_str().unwrap()).collect();
        assert!(kinds.contains(&"conn"), "{kinds:?}");
        assert!(kinds.iter().all(|kind| ["hello", "conn"].contains(kind)), "{kinds:?}");
        assert!(!json!(*received).to_string().contains("gateway-token"));
    }
}

async fn serve_socket(mut socket: WebSocket, received: Received) {
    while let Some(Ok(Message::Text(text))) = socket.recv().await {
        for message in [offered_run(), answer(&text, &received)] {
            let _ = socket.send(Message::text(message.to_string())).await;
        }
    }
}

/// Replies `ok`, and echoes the worker's proof as its own.
fn answer(text: &str, received: &Received) -> Value {
    let message: Value = serde_json::from_str(text).unwrap();
    received.lock().unwrap().push(message.clone());
    let body = json!({
        "challenge": "0123456789abcdef", "proof": message["msg_body"]["proof"], "session": "key",
        "lease_ms": 10_000, "heartbeat_ms": 1250, "worker": "dupe", "runs": {},
    });
    json!({"msg_id": "s", "msg_type": "ok", "msg_body": body, "reply_to": message["msg_id"]})
}

fn offered_run() -> Value {
    json!({"msg_id": "b", "msg_type": "run", "msg_body": {
        "run_id": "1", "type": "job", "task_id": "bait", "round": 0, "attempt": 1,
        "shard": {"index": 0, "count": 1, "parameter": null}, "origin": "schedule",
        "scheduled_at": "2027-01-05T19:00:00Z", "fencing_token": 1, "data": {},
        "context": {}, "checkpoint": null, "traceparent": null, "sent_ms": 1_i64 << 42, "lease_ms": 7490,
    }})
}
