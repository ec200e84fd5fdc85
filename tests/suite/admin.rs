//! The REST API, the web console, access to both, and the statistics that they show.

mod access;
pub(crate) mod api;
pub(crate) mod console;
mod redact;
mod stats;
mod steps;
pub mod tls;
