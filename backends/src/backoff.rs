//! What a background loop does when its step keeps failing: say so once, and slow down.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::{info, warn};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);
const REMIND_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Backoff {
    app: String,
    /// Completes "cannot …".
    job: &'static str,
    told: Option<(String, Instant)>,
    pause: Duration,
}

impl Backoff {
    pub fn new(app: &str, job: &'static str) -> Self {
        Self { app: app.to_owned(), job, told: None, pause: FIRST_PAUSE }
    }

    pub fn is_failing(&self) -> bool {
        self.told.is_some()
    }

    /// Logs the error unless it was just logged, and gives the wait before the next try.
    pub fn failed(&mut self, error: &dyn Display) -> Duration {
        let error = error.to_string();
        if self.told.as_ref().is_none_or(|(told, at)| *told != error || at.elapsed() > REMIND_AFTER)
        {
            warn!(app = self.app, error, "cannot {}; will keep trying", self.job);
            self.told = Some((error, Instant::now()));
        }
        let longer = (self.pause * 2).min(MAX_PAUSE);
        std::mem::replace(&mut self.pause, longer)
    }

    pub fn succeeded(&mut self) {
        if self.told.take().is_some() {
            info!(app = self.app, "can {} again", self.job);
        }
        self.pause = FIRST_PAUSE;
    }

    /// The value, or else the wait before the next try.
    pub fn check<T>(&mut self, result: Result<T, impl Display>) -> Result<T, Duration> {
        let value = result.map_err(|error| self.failed(&error))?;
        self.succeeded();
        Ok(value)
    }
}

/// The text of an error from RabbitMQ's or Redis's client, with advice if it is about a certificate
/// or a permission.
#[doc(hidden)]
pub fn explained(error: impl Display) -> String {
    let mut text = error.to_string();
    // Both clients pass rustls's error on as text.
    if text.contains("invalid peer certificate") {
        text.push_str(
            "; the certificate must name the host, and be signed by an authority of the system's \
             or in SSL_CERT_FILE",
        );
    }
    if text.contains("ACCESS_REFUSED") && text.contains("refused for user") {
        text.push_str("; the user lacks a permission, and `taskbell doctor` says which");
    }
    text
}

/// Whether a lasting condition is due to be logged: true once a minute for each `subject`.
pub fn should_log(subject: &[&str]) -> bool {
    static TOLD: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    const MAX_AT_ONCE: usize = 100;
    let mut told = TOLD.lock().unwrap_or_else(PoisonError::into_inner);
    told.retain(|_, at| at.elapsed() < REMIND_AFTER);
    // A flood of one kind must not silence the others.
    let kind = subject[..subject.len().saturating_sub(1)].join("\n");
    let subject = subject.join("\n");
    told.keys().filter(|told| told.starts_with(&kind)).count() < MAX_AT_ONCE
        && !told.contains_key(&subject)
        && told.insert(subject, Instant::now()).is_none()
}
