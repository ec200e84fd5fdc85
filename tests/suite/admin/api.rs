//! The REST API of a real server.

mod actions;
mod bulk;
pub mod controls;
mod history;
mod logs;
mod openapi;
mod overview;
mod search;
pub mod tasks;
mod upcoming;
mod why;
