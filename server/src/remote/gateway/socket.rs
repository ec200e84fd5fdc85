//! Messages over a WebSocket.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request as HttpRequest, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::stream::FuturesUnordered;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, join, split};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message as Frame};

use super::Gateway;
use super::handshake::greet;
use super::message::{self, Code, Fault, Message, Request};
use super::session::Session;
use crate::web::http::Connection;
use crate::web::http::extract::BODY_BYTES;

/// Up to this, a message that is too large is read and refused, and its connection goes on.
const READ_BYTES: usize = 4 * BODY_BYTES;
const READ_BUFFER_BYTES: usize = 16 << 10;
const GREETING_BUFFER_BYTES: usize = 1 << 10;
/// More than a worker with the most slots has reason to leave unanswered.
const MAX_UNANSWERED: usize = 4096;
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn upgrade(State(gateway): State<Arc<Gateway>>, mut request: HttpRequest) -> Response {
    let response = match create_response_with_body(&request, Body::empty) {
        Ok(response) => response,
        Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()).into_response(),
    };
    let (connection, upgrading) = (Connection::of(&request), hyper::upgrade::on(&mut request));
    tokio::spawn(async move {
        if let Ok(stream) = upgrading.await {
            attend(&gateway, &connection, stream).await;
        }
    });
    response
}

async fn attend(gateway: &Arc<Gateway>, connection: &Connection, stream: Upgraded) {
    let (reader, mut writer) = split(TokioIo::new(stream));
    let mut reader = BufReader::with_capacity(GREETING_BUFFER_BYTES, reader);
    let Some((session, reply)) = greet(gateway, connection, &mut reader, &mut writer).await else {
        return;
    };
    connection.authenticate();
    let mut socket = open(join(reader, writer), READ_BYTES, READ_BUFFER_BYTES).await;
    let last_word = tokio::select! {
        last_word = serve(gateway, &session, &mut socket, reply) => last_word,
        // Only if the server has no room for another authenticated connection.
        () = connection.evicted() => return session.end("the server has too many connections"),
    };
    session.end("its connection was closed");
    drop(session);
    close(&mut socket, last_word).await;
}

/// Gives the error to close with, if there is someone left to tell.
async fn serve(
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    first: Message,
) -> Option<Message> {
    let refusal = |fault| Some(Message::reply(Value::Null, Err(fault)));
    // Each is begun in the order that it came in, so a run's lines go before its result.
    let mut unanswered = FuturesUnordered::new();
    let mut outgoing = vec![first];
    loop {
        for message in &outgoing {
            // A worker that reads nothing must not keep its runs by that.
            tokio::select! {
                biased;
                sent = send(socket, message) => sent.then_some(())?,
                _ = session.ended() => return None,
            }
        }
        outgoing = tokio::select! {
            biased;
            Some(reply) = unanswered.next() => vec![reply],
            messages = session.messages() => match messages {
                Ok(messages) => messages,
                Err(fault) => return refusal(fault),
            },
            frame = socket.next(), if unanswered.len() < MAX_UNANSWERED => {
                match frame? {
                    Ok(frame @ (Frame::Text(_) | Frame::Binary(_))) => {
                        let read = message::read(&frame.into_data());
                        unanswered.push(answer(gateway.clone(), session.clone(), read));
                    }
                    Ok(_) => {}
                    Err(Error::Capacity(_)) => return refusal(Fault::too_large()),
                    Err(error) => return refusal(Code::Malformed.because(error)),
                }
                Vec::new()
            }
        };
    }
}

async fn answer(
    gateway: Arc<Gateway>,
    session: Arc<Session>,
    (id, request): (Value, Result<Request, Fault>),
) -> Message {
    let answer = match request {
        Ok(Request::Conn(_)) => Err(Code::Malformed.because("conn has been sent before")),
        Ok(request) => gateway.answer(request, Some(session)).await.map(|(body, _)| body),
        Err(fault) => Err(fault),
    };
    Message::reply(id, answer)
}

pub async fn open<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    message_bytes: usize,
    buffer_bytes: usize,
) -> WebSocketStream<S> {
    let limits = WebSocketConfig::default().read_buffer_size(buffer_bytes);
    let limits = limits.max_message_size(Some(message_bytes)).max_frame_size(Some(message_bytes));
    WebSocketStream::from_raw_socket(stream, Role::Server, Some(limits)).await
}

pub async fn send(
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    message: &Message,
) -> bool {
    let text = serde_json::to_string(message).expect("a message has only text for keys");
    matches!(timeout(SEND_TIMEOUT, socket.send(Frame::text(text))).await, Ok(Ok(())))
}

pub async fn close(
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    last_word: Option<Message>,
) {
    if let Some(message) = last_word {
        send(socket, &message).await;
    }
    let _ = timeout(SEND_TIMEOUT, socket.send(Frame::Close(None))).await;
}
