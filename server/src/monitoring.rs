//! Alerts, metrics and traces.

pub(crate) mod alerting;
pub(crate) mod alerts;
pub(crate) mod metrics;
pub(crate) mod outages;
pub(crate) mod traces;
