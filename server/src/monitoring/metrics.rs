//! Prometheus metrics. The scheduler keeps each app's figures, and a scrape only copies them.

mod history;
mod stats;
mod text;
pub mod worker;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

pub use self::stats::AppMetrics;
use crate::scheduler::Apps;

/// An answer is reused for this many times as long as it took to write. So with thousands of
/// types, any number of scrapers take a twentieth of a core.
const REUSE_FACTOR: u32 = 20;
const MAX_REUSE: Duration = Duration::from_secs(10);

/// The last answer, and until when it is reused.
#[derive(Default)]
pub struct ScrapeCache(Mutex<Option<(Bytes, Instant)>>);

/// The answer to `GET /metrics`.
pub fn scrape(apps: &Apps) -> Response {
    let mut cached = apps.scrape_cache().0.lock().unwrap();
    let began = Instant::now();
    cached.take_if(|(_, until)| *until <= began);
    let (text, _) = cached.get_or_insert_with(|| {
        let readings = apps.metrics().map(|(name, is_working, metrics)| text::Reading {
            app: name.to_owned(),
            is_working,
            figures: metrics.read(),
        });
        let text = text::of(readings.collect(), apps.is_broker_up());
        (text.into(), Instant::now() + (began.elapsed() * REUSE_FACTOR).min(MAX_REUSE))
    });
    answer(text.clone())
}

fn answer(text: impl Into<Bytes>) -> Response {
    ([(CONTENT_TYPE, taskbell::Metrics::CONTENT_TYPE)], text.into()).into_response()
}
