//! Several messages as one JSON array in a WebSocket frame. A frame costs a worker far more than a
//! message does.

use serde_json::value::RawValue;

use super::error::{ErrorCode, GatewayError};
use crate::web::http::extract::MAX_BODY_BYTES;

/// The most messages in a worker's batch.
pub const MAX_MESSAGES: usize = 256;

/// Returns the frame's messages, or `None` if it is not a batch.
pub fn read(frame: &[u8]) -> Option<Result<Vec<&RawValue>, GatewayError>> {
    let inside = frame.trim_ascii_start().strip_prefix(b"[")?;
    inside.trim_ascii_start().starts_with(b"{").then(|| parse(frame))
}

fn parse(frame: &[u8]) -> Result<Vec<&RawValue>, GatewayError> {
    if frame.len() > MAX_BODY_BYTES {
        return Err(GatewayError::too_large());
    }
    let messages: Vec<_> =
        serde_json::from_slice(frame).map_err(|error| ErrorCode::Malformed.because(error))?;
    if messages.len() > MAX_MESSAGES {
        let cause = format!("a batch may have at most {MAX_MESSAGES} messages");
        return Err(ErrorCode::TooLarge.because(cause));
    }
    Ok(messages)
}

/// Joins encoded messages into batches, none of which is larger than a message may be unless it has
/// only one.
pub fn write(messages: impl Iterator<Item = String>) -> Vec<String> {
    let mut batches: Vec<String> = Vec::new();
    for message in messages {
        match batches.last_mut() {
            Some(batch) if batch.len() + message.len() + ",]".len() <= MAX_BODY_BYTES => {
                batch.extend([",", &message]);
            }
            _ => batches.push(format!("[{message}")),
        }
    }
    batches.into_iter().map(|batch| batch + "]").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_keep_the_order_and_the_size_limit() {
        let of_size = |bytes: usize| format!("{{\"a\":\"{}\"}}", "x".repeat(bytes - 8));
        let messages = [10, MAX_BODY_BYTES - 13, 10, 10].map(of_size);
        let batches = write(messages.iter().cloned());
        assert_eq!(Vec::from_iter(batches.iter().map(String::len)), [MAX_BODY_BYTES, 23]);
        let read = batches.iter().flat_map(|batch| read(batch.as_bytes()).unwrap().ok().unwrap());
        assert_eq!(Vec::from_iter(read.map(RawValue::get)), messages);
    }
}
