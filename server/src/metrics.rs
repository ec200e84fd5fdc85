//! Prometheus metrics. The scheduler keeps each app's figures, and a scrape only copies them.

mod figures;
mod text;
pub mod worker;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

pub use self::figures::AppMetrics;
use crate::scheduler::Apps;

/// The answer to `GET /metrics`.
pub fn scrape(apps: &Apps) -> Response {
    let readings = apps.metrics().map(|(name, is_working, metrics)| text::Reading {
        app: name.to_owned(),
        is_working,
        figures: metrics.read(),
    });
    answer(text::of(readings.collect(), apps.is_broker_up()))
}

fn answer(text: String) -> Response {
    ([(CONTENT_TYPE, taskbell::Metrics::CONTENT_TYPE)], text).into_response()
}
