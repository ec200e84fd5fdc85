//! The `taskbell` binary: the scheduler, the ready-made worker and their command line.

pub mod cli;
pub mod config;
mod demo;
mod handlers;
mod http;
mod language;
mod logging;
mod metrics;
mod scheduler;
mod traces;
