//! A WebSocket until its worker has proved the token, when it gets little time and memory.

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
use super::message::{self, Code, Fault, Message};
use super::session::{GREETING_TIMEOUT, Session};
use super::socket::{close, open, send};
use crate::web::http::Connection;

/// In all. They leave room for several tries at `hello` and `conn`.
const MAX_BYTES: usize = 4 << 10;
const MAX_MESSAGES: usize = 16;

/// Gives the session, with the reply to `conn`, which is not sent yet.
///
/// A WebSocket sets memory aside for a frame as soon as it reads its length, and its limits cannot
/// be raised later. So this one is dropped, and the session opens another on the same stream.
pub async fn greet(
    gateway: &Arc<Gateway>,
    connection: &Connection,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> Option<(Arc<Session>, Message)> {
    let reader = Bytewise(reader.take(MAX_BYTES as u64));
    let mut socket = open(join(reader, writer), MAX_BYTES, 0).await;
    let greeting = async {
        let last_word = match timeout(GREETING_TIMEOUT, until_conn(gateway, &mut socket)).await {
            Ok(Ok(opened)) => return Some(opened),
            Ok(Err(last_word)) => last_word,
            Err(_) => Some(Message::reply(Value::Null, Err(Fault::no_session()))),
        };
        close(&mut socket, last_word).await;
        None
    };
    tokio::select! {
        biased;
        opened = greeting => opened,
        () = connection.evicted() => None,
    }
}

/// The error is what to close with, if there is someone left to tell.
async fn until_conn(
    gateway: &Arc<Gateway>,
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
) -> Result<(Arc<Session>, Message), Option<Message>> {
    for _ in 0..MAX_MESSAGES {
        let frame = socket.next().await.ok_or(None)?;
        let frame = frame.map_err(|error| Message::reply(Value::Null, Err(fault_of(error))))?;
        if !frame.is_text() && !frame.is_binary() {
            continue;
        }
        let (id, request) = message::read(&frame.into_data());
        let reply = match async { gateway.clone().answer(request?, None).await }.await {
            Ok((body, Some(session))) => return Ok((session, Message::reply(id, Ok(body)))),
            Err(fault @ Fault { code: Code::Unauthenticated, .. }) => {
                return Err(Some(Message::reply(id, Err(fault))));
            }
            answer => Message::reply(id, answer.map(|(body, _)| body)),
        };
        send(socket, &reply).await.then_some(()).ok_or(None)?;
    }
    Err(Some(Message::reply(Value::Null, Err(Fault::no_session()))))
}

fn fault_of(error: Error) -> Fault {
    match error {
        Error::Capacity(_) => {
            Code::TooLarge.because(format!("the most before conn is {MAX_BYTES} bytes in all"))
        }
        other => Code::Malformed.because(other),
    }
}

/// Keeps a WebSocket from reading beyond the frame that it was asked for.
struct Bytewise<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for Bytewise<R> {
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
