//! The `taskbell` binary: the scheduler, its API and console, the ready-made worker and the
//! command line. It has no Rust API.

mod admin;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
mod demo;
mod exec;
pub mod import;
mod language;
mod logging;
mod monitoring;
mod outbound;
mod remote;
mod scheduler;
pub mod web;
