//! Endpoints for overviews and reports.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use jiff::tz::TimeZone;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dto::{List, OverviewView, ReportRow, report_as_csv};
use crate::admin::{AppHandle, OverviewQuery, ReportQuery, Result};
use crate::web::http::extract::Query;

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(overview))
        .routes(routes!(report))
        .routes(routes!(report_csv))
}

/// Get the backlog, the issues that need attention, and runs and lateness over time
#[utoipa::path(get, path = "/apps/{app}/overview", params(OverviewQuery), responses((status = OK, body = OverviewView)))]
async fn overview(
    app: AppHandle,
    Query(query): Query<OverviewQuery>,
) -> Result<Json<OverviewView>> {
    Ok(Json(app.overview(query.span).await?.into()))
}

/// Get each type's statistics for each day
#[utoipa::path(get, path = "/apps/{app}/report", params(ReportQuery), responses((status = OK, body = List<ReportRow>)))]
async fn report(app: AppHandle, Query(query): Query<ReportQuery>) -> Result<Json<List<ReportRow>>> {
    let rows = app.report(&query, &TimeZone::UTC).await?.rows;
    Ok(Json(rows.into_iter().map(ReportRow::from).collect()))
}

/// Get the report as CSV
#[utoipa::path(get, path = "/apps/{app}/report.csv", params(ReportQuery),
    responses((status = OK, body = String, content_type = "text/csv")))]
async fn report_csv(app: AppHandle, Query(query): Query<ReportQuery>) -> Result<impl IntoResponse> {
    let csv = report_as_csv(app.report(&query, &TimeZone::UTC).await?);
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv))
}
