//! Opens, writes to and closes a WebSocket, both during the handshake and after it.

use std::time::Duration;

use futures_util::SinkExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::message::Message;

const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn open<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    message_bytes: usize,
    buffer_bytes: usize,
) -> WebSocketStream<S> {
    let limits = WebSocketConfig::default().read_buffer_size(buffer_bytes);
    let limits = limits.max_message_size(Some(message_bytes)).max_frame_size(Some(message_bytes));
    WebSocketStream::from_raw_socket(stream, Role::Server, Some(limits)).await
}

/// Returns whether the message was sent in time.
pub async fn send(
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    message: &Message,
) -> bool {
    send_frames(socket, vec![message.encode()]).await
}

/// Like `send`, but the frames share their writes to the network.
pub async fn send_frames(
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    texts: Vec<String>,
) -> bool {
    for text in texts {
        if !matches!(timeout(SEND_TIMEOUT, socket.feed(Frame::text(text))).await, Ok(Ok(()))) {
            return false;
        }
    }
    matches!(timeout(SEND_TIMEOUT, socket.flush()).await, Ok(Ok(())))
}

pub async fn close(
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    final_message: Option<Message>,
) {
    if let Some(message) = final_message {
        send(socket, &message).await;
    }
    let _ = timeout(SEND_TIMEOUT, socket.send(Frame::Close(None))).await;
}
