//! Schedule Taskbell tasks, write their handlers and run workers.
//!
//! A [`Client`] writes rows of the app's `Task` table. A [`Worker`] runs a handler for each round
//! that a server opens.
//!
//! ```no_run
//! use std::sync::Arc;
//! use taskbell::{Client, Context, Outcome, Schedule, Settings, Task, Worker};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Greet {
//!     name: String,
//! }
//!
//! impl Task for Greet {
//!     const TYPE: &'static str = "greet";
//! }
//!
//! async fn greet(_: Arc<()>, cx: Context, task: Greet) -> Outcome {
//!     println!("Hello, {}, from round {}", task.name, cx.round());
//!     Ok(())
//! }
//!
//! # async fn work() -> Result<(), taskbell::Error> {
//! let client = Client::connect(Settings::from_env()?).await?;
//! client.schedule(Greet { name: "world".into() }, Schedule::now()).save().await?;
//! Worker::builder(client, Arc::new(())).handle(greet).build()?.run().await
//! # }
//! ```
//!
//! This crate is Taskbell's whole Rust API. Items that these pages do not show, and the other
//! `taskbell-*` crates, may change in any release.

#![warn(missing_docs)]
// Without `remote`, some fields, variants and imports of the worker are unused.
#![cfg_attr(not(feature = "remote"), allow(dead_code, unused_imports))]

mod client;
pub mod dataflow;
mod error;
mod event;
mod handler;
#[cfg(feature = "metrics")]
mod metrics;
#[allow(missing_docs, reason = "hidden from users")]
#[cfg(feature = "remote")]
#[doc(hidden)]
pub mod remote;
mod settings;
mod signal;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
mod trace;
mod transaction;
mod worker;

pub use anyhow;
pub use jiff::civil::{Date, Time, Weekday};
pub use jiff::tz::Offset;
pub use jiff::{self, Timestamp};
pub use serde_json;
pub use sqlx;
pub use taskbell_backends::store::{Connection as DatabaseConnection, Declared};
pub use taskbell_core::chain::Parent;
pub use taskbell_core::control::canary::{Rollout, Tally};
pub use taskbell_core::control::limit::Limit;
pub use taskbell_core::name::Name;
pub use taskbell_core::rate::Rate;
pub use taskbell_core::rules::backfill::BackfillPlan;
pub use taskbell_core::run::Origin;
pub use taskbell_core::run::history::Outcome as Ended;
pub use taskbell_core::schedule::calendar::Calendar;
pub use taskbell_core::task::Invalid;
pub use taskbell_core::task::options::Misfire;
pub use taskbell_core::task::schedule::Schedule;
pub use taskbell_core::task::strategy::Strategy;
pub use taskbell_core::trace::TraceContext;
pub use taskbell_core::worker::WorkerState;

pub use self::client::Client;
pub use self::client::draft::{Draft, Saved};
pub use self::client::operator::{Operator, Scope, WorkerInfo};
pub use self::error::{DatabaseError, Error};
pub use self::handler::HandlerOptions;
pub use self::handler::context::{Context, FencingToken, Shard};
pub use self::handler::outcome::{Outcome, Stop};
pub use self::handler::round::{ShardResult, ShardStrategy};
pub use self::handler::steps::Once;
#[cfg(feature = "metrics")]
pub use self::metrics::Metrics;
pub use self::settings::Settings;
pub use self::signal::stop_signal;
pub use self::task::Task;
pub use self::transaction::{AsConnection, RunTransaction};
pub use self::worker::{Worker, WorkerBuilder};
