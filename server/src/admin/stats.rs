//! An app in figures: its overview and its reports.

use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use taskbell_backends::store::StoreError;
use taskbell_core::admin::issue::Health;
use taskbell_core::admin::stats::Stat;
use taskbell_core::schedule::zone;
use taskbell_core::time;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::{ApiError, AppDesk, Result, filled};

/// A page that shows many apps waits this long for the slowest.
const TIMEOUT: Duration = Duration::from_secs(4);
const DAYS: i32 = 7;
const MAX_DAYS: i32 = 400;

/// How far back an overview looks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
pub enum Span {
    #[default]
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
}

impl Span {
    /// A step of its charts, and how many there are.
    fn steps(self) -> (Duration, u32) {
        match self {
            Self::Hour => (Duration::from_mins(1), 60),
            Self::Day => (Duration::from_mins(30), 48),
            Self::Week => (Duration::from_hours(4), 42),
        }
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct OverviewQuery {
    #[param(inline, required = false)]
    pub span: Span,
}

pub struct Overview {
    pub health: Health,
    pub series: Vec<(Timestamp, Stat)>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    /// The first day; by default, six days before `until`.
    pub from: Option<Date>,
    /// The last day; by default, today.
    pub until: Option<Date>,
    /// Where the days begin and end; GMT by default.
    pub time_zone: Option<String>,
}

pub struct Report {
    pub from: Date,
    pub until: Date,
    pub rows: Vec<(Date, String, Stat)>,
}

impl AppDesk {
    pub async fn overview(&self, span: Span) -> Result<Overview> {
        let reading = async {
            let (store, (step, steps)) = (self.store().await?, span.steps());
            let mut health =
                store.admin().health(&self.admin.config().expectations(&self.name)).await?;
            let outages = self.admin.outages.as_ref().and_then(|it| it.borrow().clone());
            health.issues.splice(..0, outages.into_iter().flat_map(|it| it.issues));
            let series =
                store.admin().series(time::before(health.at, step * (steps - 1)), step).await?;
            Ok(Overview { health, series })
        };
        timeout(TIMEOUT, reading).await.unwrap_or_else(|_| Err(StoreError::Timeout(TIMEOUT).into()))
    }

    pub async fn report(&self, query: &ReportQuery, usual_zone: &TimeZone) -> Result<Report> {
        let zone = filled(&query.time_zone).map(zone::parse).transpose();
        let zone = zone.map_err(|cause| ApiError::invalid("time_zone", cause))?;
        let zone = zone.as_ref().unwrap_or(usual_zone);
        let until = query.until.unwrap_or_else(|| zone.to_datetime(Timestamp::now()).date());
        let from = query.from.unwrap_or(until.saturating_sub((DAYS - 1).days()));
        if !(0..MAX_DAYS).contains(&(until - from).get_days()) {
            let cause = format!("must be on or before until, and within {MAX_DAYS} days of it");
            return Err(ApiError::invalid("from", cause));
        }
        Ok(Report {
            from,
            until,
            rows: self.store().await?.admin().report(from, until, zone).await?,
        })
    }
}
