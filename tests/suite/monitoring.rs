//! Alerts, metrics, traces and logs.

mod alerts;
mod telemetry;
