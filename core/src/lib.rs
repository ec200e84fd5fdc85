//! Taskbell's tasks, cron and rules. Nothing here does I/O or reads a clock.
//!
//! This crate may change in any release. Depend on `taskbell` instead.

// Without the server's features, some fields and imports of shared modules are unused.
#![cfg_attr(not(feature = "admin"), allow(dead_code, unused_imports))]

#[cfg(feature = "admin")]
pub mod admin;
pub mod chain;
pub mod control;
pub mod duration;
pub mod limits;
pub mod log;
pub mod name;
pub mod operation;
#[cfg(test)]
mod property;
pub mod rate;
pub mod redact;
pub mod route;
pub mod rules;
pub mod run;
pub mod schedule;
pub mod secret;
pub mod sentence;
pub mod size;
pub mod task;
pub mod text;
pub mod time;
pub mod trace;
pub mod word;
pub mod worker;
