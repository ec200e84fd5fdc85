//! Recognizes RabbitMQ's permission errors.
//!
//! AMQP has one reply code, `ACCESS_REFUSED`, for a failed login and for every missing permission.
//! Only RabbitMQ's reply text says which it was, so this file, and no other, matches on that text.

use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};

use crate::connect::describe_error;

/// The name by which permissions refer to the nameless exchange.
pub const DEFAULT_EXCHANGE: &str = "amq.default";

/// Returns RabbitMQ's reply text, if the error is `ACCESS_REFUSED`.
fn refusal_text(error: &lapin::Error) -> Option<&str> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    let is_refusal = *error.kind() == AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED);
    is_refusal.then(|| error.get_message().as_str())
}

#[cfg(feature = "admin")]
pub fn is_access_refused(error: &lapin::Error) -> bool {
    refusal_text(error).is_some()
}

/// Whether the user may not publish to queues.
pub fn is_publishing_refused(error: &lapin::Error) -> bool {
    refusal_text(error).is_some_and(|text| text.contains(&format!("'{DEFAULT_EXCHANGE}'")))
}

/// Whether the missing permission is on a queue, and not on an exchange.
#[cfg(feature = "admin")]
pub fn is_queue_refused(error: &lapin::Error) -> bool {
    refusal_text(error).is_some_and(|text| text.contains("queue '"))
}

/// Returns the error's message, with advice if it is about a certificate or a permission.
pub fn describe(error: &lapin::Error) -> String {
    let mut message = describe_error(error);
    if refusal_text(error).is_some_and(|text| text.contains("refused for user")) {
        message.push_str("; the user lacks a permission, and `taskbell doctor` says which");
    }
    message
}
