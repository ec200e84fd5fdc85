//! The REST API of a real server.

mod actions;
pub mod controls;
mod openapi;
mod search;
pub mod tasks;
mod why;
