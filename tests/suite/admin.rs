//! The API, the console and what they show.

mod access;
pub(crate) mod api;
pub(crate) mod console;
mod stats;
