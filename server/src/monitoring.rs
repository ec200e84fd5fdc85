//! Metrics and alerts.
//!
//! The scheduler records each app's state in `apps`, and `stats` samples the app's database.
//! `metrics` exports both to Prometheus. `alerting` finds an app's issues, `outages` finds
//! unreachable services, and both notify channels through `alerts`.

mod activity;
pub(crate) mod alerting;
pub(crate) mod alerts;
pub(crate) mod apps;
pub(crate) mod metrics;
pub(crate) mod outages;
mod stats;
