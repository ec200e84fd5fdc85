//! Serves a WebSocket until its worker has authenticated, under tight limits on time and memory.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::StreamExt;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, join};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Error;

use super::Gateway;
use super::error::{ErrorCode, GatewayError};
use super::message::{self, Message};
use super::session::{HANDSHAKE_TIMEOUT, Session};
use super::websocket::{close, open, send};
use crate::web::http::Connection;

/// Totals for the whole handshake. They allow several tries of `hello` and `conn`.
const MAX_BYTES: usize = 4 << 10;
const MAX_MESSAGES: usize = 16;

/// Returns the session and the reply to `conn`, which the caller must send.
///
/// A WebSocket allocates memory for a frame as soon as it reads the frame's length, and its limits
/// cannot be raised later. So this one is dropped, and the session opens another on the same
/// stream.
pub async fn handshake(
    gateway: &Arc<Gateway>,
    connection: &Connection,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> Option<(Arc<Session>, Message)> {
    let reader = OneByteReader(reader.take(MAX_BYTES as u64));
    let mut socket = open(join(reader, writer), MAX_BYTES, 0).await;
    let authenticating = async {
        let final_message = match timeout(HANDSHAKE_TIMEOUT, until_conn(gateway, &mut socket)).await
        {
            Ok(Ok(opened)) => return Some(opened),
            Ok(Err(final_message)) => final_message,
            Err(_) => Some(Message::reply(Value::Null, Err(GatewayError::no_session()))),
        };
        close(&mut socket, final_message).await;
        None
    };
    tokio::select! {
        biased;
        opened = authenticating => opened,
        () = connection.evicted() => None,
    }
}

/// On failure, returns the message to close with, or `None` if the worker is gone.
async fn until_conn(
    gateway: &Arc<Gateway>,
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
) -> Result<(Arc<Session>, Message), Option<Message>> {
    for _ in 0..MAX_MESSAGES {
        let frame = socket.next().await.ok_or(None)?;
        let frame =
            frame.map_err(|error| Message::reply(Value::Null, Err(to_gateway_error(error))))?;
        if !frame.is_text() && !frame.is_binary() {
            continue;
        }
        let (id, request) = message::read(&frame.into_data());
        let reply = match async { gateway.clone().answer(request?, None).await }.await {
            Ok((body, Some(session))) => return Ok((session, Message::reply(id, Ok(body)))),
            Err(error @ GatewayError { code: ErrorCode::Unauthenticated, .. }) => {
                return Err(Some(Message::reply(id, Err(error))));
            }
            answer => Message::reply(id, answer.map(|(body, _)| body)),
        };
        if !send(socket, &reply).await {
            return Err(None);
        }
    }
    Err(Some(Message::reply(Value::Null, Err(GatewayError::no_session()))))
}

fn to_gateway_error(error: Error) -> GatewayError {
    match error {
        Error::Capacity(_) => ErrorCode::TooLarge
            .because(format!("at most {MAX_BYTES} bytes may be sent before conn")),
        other => ErrorCode::Malformed.because(other),
    }
}

/// Reads one byte at a time, so that the WebSocket cannot buffer data beyond the current frame.
struct OneByteReader<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for OneByteReader<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut byte = [0];
        let mut one = ReadBuf::new(&mut byte[..buffer.remaining().min(1)]);
        ready!(Pin::new(&mut self.0).poll_read(context, &mut one))?;
        buffer.put_slice(one.filled());
        Poll::Ready(Ok(()))
    }
}
