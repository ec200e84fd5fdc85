//! A proxy that makes a server look like a later release: it adds fields and messages that no
//! client knows.

use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::routing::get;
use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::{connect_async, tungstenite};

use crate::support::web;

const SOCKET: &str = "/gateway/v1/socket";
const NEW_MESSAGE: &str = r#"{"msg_id":"new","msg_type":"forecast","msg_body":{"run_id":[]}}"#;

/// Takes the server's origin, and returns the proxy's.
pub async fn in_front_of(origin: &str) -> String {
    let socket_url = origin.replacen("http", "ws", 1) + SOCKET;
    let upgrade = move |upgrade: WebSocketUpgrade| async move {
        upgrade.on_upgrade(async move |worker| _ = relay(worker, &socket_url).await)
    };
    let (origin, client) = (origin.to_owned(), web::client());
    let forward = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
        let passed =
            headers.iter().filter(|(name, _)| [AUTHORIZATION, CONTENT_TYPE].contains(name));
        let request = client.request(method, format!("{origin}{uri}")).body(body);
        let request = passed.fold(request, |request, (name, value)| request.header(name, value));
        let response = request.send().await.or(Err(StatusCode::BAD_GATEWAY))?;
        let status = response.status();
        let text = with_new_fields(&response.text().await.or(Err(StatusCode::BAD_GATEWAY))?);
        Ok::<_, StatusCode>(match text.strip_prefix("[{") {
            Some(messages) => (status, format!("[{NEW_MESSAGE},{{{messages}")),
            None => (status, text),
        })
    };
    web::serve(Router::new().route(SOCKET, get(upgrade)).fallback(forward)).await
}

/// Returns when either side closes.
async fn relay(mut worker: WebSocket, url: &str) -> Option<()> {
    let (mut server, _) = connect_async(url).await.ok()?;
    loop {
        tokio::select! {
            message = worker.recv() => if let Message::Text(text) = message?.ok()? {
                server.send(text.as_str().into()).await.ok()?;
            },
            message = server.next() => if let tungstenite::Message::Text(text) = message?.ok()? {
                worker.feed(NEW_MESSAGE.into()).await.ok()?;
                worker.send(with_new_fields(&text).into()).await.ok()?;
            },
        }
    }
}

/// Adds a field beside each of these keys. It edits the text, because parsing would round the long
/// numbers in a task's data.
fn with_new_fields(json: &str) -> String {
    let keys = ["msg_type", "lease_ms", "parameter", "scheduled_at", "outcome", "engine", "params"];
    keys.iter().fold(json.to_owned(), |json, key| {
        json.replace(&format!("\"{key}\":"), &format!("\"new_{key}\":{{\"a\":[1]}},\"{key}\":"))
    })
}
