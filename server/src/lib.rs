//! The `taskbell` binary: the scheduler, its API and console, the ready-made worker and the
//! command line. It has no Rust API.

pub(crate) mod access;
mod admin;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
mod demo;
mod escape;
mod exec;
#[doc(hidden)]
pub mod import;
mod language;
mod logging;
mod monitoring;
mod outbound;
pub(crate) mod paths;
mod remote;
mod scheduler;
mod tls;
#[doc(hidden)]
pub mod web;
