//! Recognizes RabbitMQ's errors.
//!
//! AMQP has one reply code, `ACCESS_REFUSED`, for a failed login and for every missing permission,
//! and `NOT_FOUND` is as vague. Only RabbitMQ's reply text says which it was, so this file, and no
//! other, matches on that text.

use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};

use crate::connect::describe_error;

/// The name by which permissions refer to the nameless exchange.
pub const DEFAULT_EXCHANGE: &str = "amq.default";

/// Returns RabbitMQ's reply text, if the error has this code.
fn reply_text(error: &lapin::Error, code: AMQPSoftError) -> Option<&str> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    (*error.kind() == AMQPErrorKind::Soft(code)).then(|| error.get_message().as_str())
}

fn refusal_text(error: &lapin::Error) -> Option<&str> {
    reply_text(error, AMQPSoftError::ACCESSREFUSED)
}

/// Whether the queue exists, but its node or its process is down.
pub fn is_queue_unavailable(error: &lapin::Error) -> bool {
    reply_text(error, AMQPSoftError::NOTFOUND).is_some_and(|text| !text.contains("- no queue '"))
}

/// Whether the queue exists, and was declared with another argument for choosing its node.
pub fn has_other_locator(error: &lapin::Error) -> bool {
    let text = reply_text(error, AMQPSoftError::PRECONDITIONFAILED);
    text.is_some_and(|text| text.contains("inequivalent arg") && text.contains("-locator' for "))
}

/// Whether this version of RabbitMQ does not allow the argument for a classic queue.
pub fn is_argument_invalid(error: &lapin::Error, argument: &str) -> bool {
    let text = reply_text(error, AMQPSoftError::PRECONDITIONFAILED);
    text.is_some_and(|text| text.contains(&format!("invalid arg '{argument}'")))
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
