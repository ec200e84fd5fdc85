//! Taskbell's clients for other systems: the app's database, the broker and the lock service.
//!
//! This crate may change in any release. Depend on `taskbell` instead.

// With no engine there is no store to open.
#![cfg_attr(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")), allow(unused))]
// Without the server's features, some fields and imports of shared modules are unused.
#![cfg_attr(not(feature = "admin"), allow(dead_code, unused_imports))]

pub mod backoff;
pub mod broker;
pub mod connect;
mod db;
pub mod lock;
pub mod log_limit;
pub mod secret_file;
pub mod store;
