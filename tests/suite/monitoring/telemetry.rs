//! Metrics, traces, logs and the output of running handlers.

mod history;
mod metrics;
mod output;
mod traces;
