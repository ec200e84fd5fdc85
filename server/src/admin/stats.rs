//! An app's statistics: its overview and its daily report.

use std::time::Duration;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};
use taskbell_backends::store::StoreError;
use taskbell_core::admin::issue::{self, Health};
use taskbell_core::admin::stats::{Stat, interval_start};
use taskbell_core::time;
use taskbell_core::time::range;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::queries::parse_zone;
use super::{ApiError, AppHandle, Result, non_blank};

/// Bounds how long one slow database can delay a page that shows many apps.
const OVERVIEW_TIMEOUT: Duration = Duration::from_secs(4);
const DEFAULT_REPORT_DAYS: i32 = 7;
const MAX_REPORT_DAYS: i32 = 400;

/// The period that an overview covers.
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
    /// The length of one interval of the charts.
    pub fn interval(self) -> Duration {
        match self {
            Self::Hour => Duration::from_mins(1),
            Self::Day => Duration::from_mins(30),
            Self::Week => Duration::from_hours(4),
        }
    }

    /// The start of the first interval.
    pub fn start(self, now: Timestamp) -> Timestamp {
        interval_start(
            time::before(now, self.interval() * (self.interval_count() - 1)),
            self.interval(),
        )
    }

    fn interval_count(self) -> u32 {
        match self {
            Self::Hour => 60,
            Self::Day => 48,
            Self::Week => 42,
        }
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct OverviewQuery {
    #[param(inline, required = false)]
    pub span: Span,
    /// The type's name, if the path has `-` in its place.
    #[serde(rename = "id")]
    #[param(ignore)]
    _id: Option<String>,
}

pub struct Overview {
    pub health: Health,
    /// The start and the statistics of each interval.
    pub series: Vec<(Timestamp, Stat)>,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    /// The first day. The default is six days before `until`.
    pub from: Option<String>,
    /// The last day. The default is today.
    pub until: Option<String>,
    /// The time zone in which days begin and end. The default is GMT.
    pub time_zone: Option<String>,
}

pub struct Report {
    pub from: Date,
    pub until: Date,
    pub time_zone: String,
    /// The statistics of each day and task type.
    pub rows: Vec<(Date, String, Stat)>,
}

impl AppHandle {
    pub async fn overview(&self, span: Span) -> Result<Overview> {
        match timeout(OVERVIEW_TIMEOUT, self.load_overview(span)).await {
            Ok(overview) => overview,
            Err(_) => Err(StoreError::Timeout(OVERVIEW_TIMEOUT).into()),
        }
    }

    async fn load_overview(&self, span: Span) -> Result<Overview> {
        let store = self.store().await?;
        let expectations = self.admin.config().expectations(&self.name);
        let mut health = store.admin().health(&expectations).await?;
        let outages = self.admin.outages.as_ref().and_then(|latest| latest.borrow().clone());
        if let Some(outages) = outages {
            health.issues.splice(..0, outages.issues);
        }
        if !self.admin.is_in_server() {
            let last_heartbeat = store.admin().last_server_heartbeat().await?;
            health.issues.splice(..0, issue::no_server(last_heartbeat, health.at));
        }
        let series = store.admin().series(None, span.start(health.at), span.interval()).await?;
        Ok(Overview { health, series })
    }

    pub async fn report(&self, query: &ReportQuery, default_zone: &str) -> Result<Report> {
        let time_zone = non_blank(&query.time_zone).unwrap_or(default_zone).to_owned();
        let zone = &parse_zone(&Some(time_zone.clone()))?;
        let day = |field, text| {
            non_blank(text)
                .map(range::parse_date)
                .transpose()
                .map_err(|cause| ApiError::invalid(field, cause))
        };
        let until = day("until", &query.until)?
            .unwrap_or_else(|| zone.to_datetime(Timestamp::now()).date());
        let from = day("from", &query.from)?
            .unwrap_or(until.saturating_sub((DEFAULT_REPORT_DAYS - 1).days()));
        if !(0..MAX_REPORT_DAYS).contains(&(until - from).get_days()) {
            let cause =
                format!("must be on or before until, and within {MAX_REPORT_DAYS} days of it");
            return Err(ApiError::invalid("from", cause));
        }
        let rows = self.store().await?.admin().report(from, until, zone).await?;
        Ok(Report { from, until, time_zone, rows })
    }
}
