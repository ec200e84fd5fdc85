//! A minimal gateway worker that sends only the messages a test asks for, over either transport.

use std::collections::VecDeque;

use futures_util::{SinkExt, StreamExt};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use super::api::Api;
use crate::process::Process;
use crate::services::DEADLINE;

pub const TOKEN: &str = "the-token-of-the-shop";
const NONCE: &str = "0123456789abcdef";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Socket,
    Polling,
}

pub struct GatewayClient {
    socket: Option<WebSocketStream<MaybeTlsStream<TcpStream>>>,
    http: reqwest::Client,
    url: String,
    pub session: String,
    inbox: VecDeque<Value>,
}

impl GatewayClient {
    pub async fn to(server: &Process, transport: Transport) -> Self {
        let base = format!("{}/gateway/v1", Api::of(server).await.origin);
        let socket = match transport {
            Transport::Polling => None,
            Transport::Socket => {
                Some(connect_async(base.replace("http", "ws") + "/socket").await.unwrap().0)
            }
        };
        let http = reqwest::Client::builder().no_proxy().timeout(DEADLINE).build().unwrap();
        Self {
            socket,
            http,
            url: format!("{base}/messages"),
            session: String::new(),
            inbox: VecDeque::new(),
        }
    }

    pub async fn connected(server: &Process, transport: Transport) -> Self {
        let mut peer = Self::to(server, transport).await;
        let conn = peer.conn("Shop", TOKEN).await;
        let reply = peer.ok("conn", conn.clone()).await;
        assert_eq!(reply["proof"], proof("server", "Shop", TOKEN, &conn["challenge"]));
        peer.session = reply["session"].as_str().unwrap().into();
        peer
    }

    /// Connects and registers. Also returns the reply to `reg`.
    pub async fn working(server: &Process, transport: Transport, more: Value) -> (Self, Value) {
        let mut peer = Self::connected(server, transport).await;
        let reply = peer.ok("reg", reg(more)).await;
        (peer, reply)
    }

    /// Sends `hello`, and returns the body for `conn`.
    pub async fn conn(&mut self, app: &str, token: &str) -> Value {
        let challenge = &self.ok("hello", json!({})).await["challenge"];
        let proof = proof("worker", app, token, challenge);
        json!({"app": app, "challenge": challenge, "nonce": NONCE, "proof": proof})
    }

    pub async fn ok(&mut self, msg_type: &str, body: Value) -> Value {
        let reply = self.ask(msg_type, body).await;
        assert_eq!(reply["msg_type"], "ok", "{reply}");
        reply["msg_body"].clone()
    }

    pub async fn refused(&mut self, msg_type: &str, body: Value) -> String {
        refusal(&self.ask(msg_type, body).await)
    }

    pub async fn end(&mut self, run: &Value, outcome: &str) {
        self.ok("result", json!({"run_id": run["run_id"], "outcome": outcome})).await;
    }

    pub async fn ask(&mut self, msg_type: &str, body: Value) -> Value {
        let id = fastrand::u32(..);
        let message = json!({"msg_id": id, "msg_type": msg_type, "msg_body": body});
        let reply = self.send(message.to_string().into()).await;
        assert_eq!(reply["reply_to"], id, "{reply}");
        reply
    }

    /// Sends raw bytes and returns the reply.
    pub async fn send(&mut self, bytes: Vec<u8>) -> Value {
        if self.socket.is_none() {
            let request = self.http.post(&self.url).bearer_auth(&self.session).body(bytes);
            let response = request.send().await.unwrap();
            let is_success = response.status().is_success();
            let reply: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
            assert_eq!(reply["msg_type"] == "ok", is_success);
            return reply;
        }
        self.send_frame(bytes).await;
        loop {
            let message = self.receive().await.expect("a reply").remove(0);
            match message["msg_type"].as_str() {
                Some("ok" | "error") => return message,
                _ => self.inbox.push_back(message),
            }
        }
    }

    pub async fn send_frame(&mut self, bytes: Vec<u8>) {
        self.socket.as_mut().unwrap().send(Message::binary(bytes)).await.unwrap();
    }

    /// Returns the body of the next message that is not a reply. It must have this type.
    pub async fn next(&mut self, msg_type: &str) -> Value {
        while self.inbox.is_empty() {
            let messages = self.receive().await.expect("a message");
            self.inbox.extend(messages);
        }
        let message = self.inbox.pop_front().unwrap();
        assert_eq!(message["msg_type"], msg_type, "{message}");
        message["msg_body"].clone()
    }

    /// Returns the next messages, or `None` once a WebSocket is closed.
    pub async fn receive(&mut self) -> Option<Vec<Value>> {
        Some(match self.receive_frame().await? {
            Value::Array(messages) => messages,
            message => vec![message],
        })
    }

    /// Like `receive`, but returns a frame or a response as it is.
    pub async fn receive_frame(&mut self) -> Option<Value> {
        let bytes = match &mut self.socket {
            Some(socket) => {
                let frame = timeout(DEADLINE, socket.next()).await.unwrap()?.ok();
                frame.filter(Message::is_text)?.into_data()
            }
            None => {
                let response = self.http.get(&self.url).bearer_auth(&self.session).send().await;
                response.unwrap().bytes().await.unwrap()
            }
        };
        Some(serde_json::from_slice(&bytes).unwrap())
    }
}

/// Returns a `reg` body for the type `job`, with the fields of `more` added or replaced.
pub fn reg(more: Value) -> Value {
    let mut reg = json!({"instance": "instance-1", "host": "box", "pid": 7, "slots": 4,
                         "types": [{"type": "Job", "backoff": "1ms"}]});
    reg.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    reg
}

/// Formats an error reply as `code: message`.
pub fn refusal(reply: &Value) -> String {
    assert_eq!(reply["msg_type"], "error", "{reply}");
    ["code", "message"].map(|field| reply["msg_body"][field].as_str().unwrap()).join(": ")
}

fn proof(side: &str, app: &str, token: &str, challenge: &Value) -> String {
    sign(token, &[side, app, challenge.as_str().unwrap(), NONCE].join("\n"))
}

pub fn sign(token: &str, text: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(token.as_bytes()).unwrap().chain_update(text);
    hex::encode(mac.finalize().into_bytes())
}
