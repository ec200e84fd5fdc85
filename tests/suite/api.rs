//! The REST API of a real server.

pub mod client;
