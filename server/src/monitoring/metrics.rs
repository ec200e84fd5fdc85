//! Prometheus metrics. A scrape only formats what `stats` has collected, and makes no query.

mod history;
mod text;

use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::apps::{Apps, CachedScrape};

/// A response is reused for this many times as long as it took to build. So even with thousands of
/// types, any number of scrapers use at most a twentieth of a core.
const REUSE_FACTOR: u32 = 20;
const MAX_REUSE: Duration = Duration::from_secs(10);

/// Returns the response to `GET /metrics`.
pub fn scrape(apps: &Apps) -> Response {
    let mut cached = apps.last_scrape.lock().unwrap();
    let began = Instant::now();
    cached.take_if(|scrape| scrape.expires_at <= began);
    let scrape = cached.get_or_insert_with(|| {
        let snapshots = apps.iter().map(|app| text::AppSnapshot {
            app: app.name.clone(),
            is_working: app.is_working(),
            stats: app.metrics.read(),
        });
        let text = text::render(snapshots.collect(), apps.is_broker_up());
        let reuse_for = (began.elapsed() * REUSE_FACTOR).min(MAX_REUSE);
        CachedScrape { text: text.into(), expires_at: Instant::now() + reuse_for }
    });
    response(scrape.text.clone())
}

pub(crate) fn response(text: impl Into<Bytes>) -> Response {
    ([(CONTENT_TYPE, taskbell::Metrics::CONTENT_TYPE)], text.into()).into_response()
}
