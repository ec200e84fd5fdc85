//! River's settings in each of the ways that it is measured.

use std::time::Duration;

use clap::ValueEnum;
use riverqueue::sqlx::postgres::PgPoolOptions;
use riverqueue::sqlx::{self, PgPool};
use riverqueue::{FETCH_COOLDOWN_DEFAULT, FETCH_COOLDOWN_MIN, QueueConfig};
use riverqueue::{FETCH_POLL_INTERVAL_DEFAULT, FETCH_POLL_INTERVAL_MIN};

// These four are the values of River's own benchmark, `riverqueue bench`.
const WORKERS: usize = 2_000;
const CONNECTIONS: u32 = 50;
const TUNED_COOLDOWN: Duration = Duration::from_millis(2);
const TUNED_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How often River fetches. Neither the workers nor the pool have a default, so those are the same
/// in each.
#[derive(Clone, Copy, ValueEnum)]
pub enum Tuning {
    /// A cooldown of 100 ms, and a poll every second.
    Defaults,
    /// As in River's own benchmark.
    Tuned,
    /// The shortest cooldown and poll interval that River accepts. Only a poll finds a job whose
    /// set time has come, so River cannot be more punctual than this.
    Minimum,
}

impl Tuning {
    pub fn title(self) -> &'static str {
        match self {
            Self::Defaults => "defaults",
            Self::Tuned => "tuned",
            Self::Minimum => "polling every 1 ms",
        }
    }

    /// The least time between fetches. It is set on the client and not on the queue, so that it is
    /// also the least time between an inserting client's notifications.
    pub fn cooldown(self) -> Duration {
        match self {
            Self::Defaults => FETCH_COOLDOWN_DEFAULT,
            Self::Tuned => TUNED_COOLDOWN,
            Self::Minimum => FETCH_COOLDOWN_MIN,
        }
    }

    pub fn queue(self) -> QueueConfig {
        QueueConfig::new(WORKERS).with_fetch_poll_interval(match self {
            Self::Defaults => FETCH_POLL_INTERVAL_DEFAULT,
            Self::Tuned => TUNED_POLL_INTERVAL,
            Self::Minimum => FETCH_POLL_INTERVAL_MIN,
        })
    }
}

pub async fn pool(url: &str) -> sqlx::Result<PgPool> {
    // By default SQLx pings a connection before each use, which would cost every transaction a
    // round trip.
    PgPoolOptions::new().max_connections(CONNECTIONS).test_before_acquire(false).connect(url).await
}
