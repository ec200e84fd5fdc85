//! Alerts, metrics, traces and logs.

pub(crate) mod alerts;
pub(crate) mod telemetry;
