//! The gateway's transport over a WebSocket.

use std::iter;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request as HttpRequest, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, join, split};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::{Error, Message as Frame};

use super::error::{ErrorCode, GatewayError};
use super::handshake::handshake;
use super::message::{self, Message, ReadRequest, Request};
use super::session::Session;
use super::websocket::{close, open, send_frames};
use super::{Gateway, batch};
use crate::web::http::Connection;
use crate::web::http::extract::MAX_BODY_BYTES;

/// An oversized message up to this size is read and rejected, and the connection stays open.
const MAX_READ_BYTES: usize = 4 * MAX_BODY_BYTES;
const READ_BUFFER_BYTES: usize = 16 << 10;
const HANDSHAKE_BUFFER_BYTES: usize = 1 << 10;
/// More requests than a worker with the most slots needs to have in flight.
const MAX_UNANSWERED: usize = 4096;

pub async fn upgrade(State(gateway): State<Arc<Gateway>>, mut request: HttpRequest) -> Response {
    let response = match create_response_with_body(&request, Body::empty) {
        Ok(response) => response,
        Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()).into_response(),
    };
    let connection = Connection::of(&request);
    let upgrading = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        if let Ok(stream) = upgrading.await {
            handle_connection(&gateway, &connection, stream).await;
        }
    });
    response
}

async fn handle_connection(gateway: &Arc<Gateway>, connection: &Connection, stream: Upgraded) {
    let (reader, mut writer) = split(TokioIo::new(stream));
    let mut reader = BufReader::with_capacity(HANDSHAKE_BUFFER_BYTES, reader);
    let Some((session, reply)) = handshake(gateway, connection, &mut reader, &mut writer).await
    else {
        return;
    };
    connection.authenticate();
    let mut socket = open(join(reader, writer), MAX_READ_BYTES, READ_BUFFER_BYTES).await;
    let final_message = tokio::select! {
        final_message = serve(gateway, &session, &mut socket, reply) => final_message,
        // Happens only when the server has no room for another authenticated connection.
        () = connection.evicted() => return session.end("the server has too many connections"),
    };
    session.end("its connection was closed");
    drop(session);
    close(&mut socket, final_message).await;
}

/// Returns the error to close with, or `None` if the worker is gone.
async fn serve(
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    first: Message,
) -> Option<Message> {
    let close_with = |error| Some(Message::reply(Value::Null, Err(error)));
    // Requests start in the order in which they arrive, so a run's log lines precede its result.
    let mut unanswered = FuturesUnordered::new();
    let mut outgoing = vec![first];
    // A worker shows that it reads batches by sending one.
    let mut reads_batches = false;
    loop {
        if !outgoing.is_empty() {
            let texts = outgoing.iter().map(Message::encode);
            let frames = if reads_batches { batch::write(texts) } else { texts.collect() };
            // A worker must not be able to keep its runs by not reading from the socket.
            tokio::select! {
                biased;
                sent = send_frames(socket, frames) => sent.then_some(())?,
                _ = session.ended() => return None,
            }
        }
        outgoing = tokio::select! {
            biased;
            Some(reply) = unanswered.next() => {
                let more = iter::from_fn(|| unanswered.next().now_or_never().flatten());
                iter::once(reply).chain(more).collect()
            }
            messages = session.messages() => match messages {
                Ok(messages) => messages,
                Err(error) => return close_with(error),
            },
            frame = socket.next(), if unanswered.len() < MAX_UNANSWERED => {
                match frame? {
                    Ok(frame @ (Frame::Text(_) | Frame::Binary(_))) => {
                        let requests = read_frame(&frame.into_data(), &mut reads_batches);
                        let answer = |request| answer(gateway.clone(), session.clone(), request);
                        unanswered.extend(requests.into_iter().map(answer));
                    }
                    Ok(_) => {}
                    Err(Error::Capacity(_)) => return close_with(GatewayError::too_large()),
                    Err(error) => return close_with(ErrorCode::Malformed.because(error)),
                }
                Vec::new()
            }
        };
    }
}

fn read_frame(frame: &[u8], reads_batches: &mut bool) -> Vec<ReadRequest> {
    match batch::read(frame) {
        None => vec![message::read(frame)],
        Some(Err(error)) => vec![(Value::Null, Err(error))],
        Some(Ok(messages)) => {
            *reads_batches = true;
            messages.into_iter().map(|json| message::read(json.get().as_bytes())).collect()
        }
    }
}

async fn answer(
    gateway: Arc<Gateway>,
    session: Arc<Session>,
    (id, request): ReadRequest,
) -> Message {
    let answer = match request {
        Ok(Request::Conn(_)) => Err(ErrorCode::Malformed.because("conn has been sent before")),
        Ok(request) => gateway.answer(request, Some(session)).await.map(|(body, _)| body),
        Err(error) => Err(error),
    };
    Message::reply(id, answer)
}
