//! Endpoints for overviews, types, the timeline and reports.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dto::{
    List, OverviewView, ReportRow, TimelineView, TypeDetail, TypeView, report_as_csv,
};
use crate::admin::{AppHandle, OverviewQuery, ReportQuery, Result, TimelineQuery};
use crate::web::http::extract::{Query, TaskId};

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(overview))
        .routes(routes!(list_types))
        .routes(routes!(show_type))
        .routes(routes!(timeline))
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

/// List the types, with their statistics, workers and limits
#[utoipa::path(get, path = "/apps/{app}/types", params(OverviewQuery), responses((status = OK, body = List<TypeView>)))]
async fn list_types(
    app: AppHandle,
    Query(query): Query<OverviewQuery>,
) -> Result<Json<List<TypeView>>> {
    Ok(Json(app.types(query.span).await?.into_iter().map(TypeView::from).collect()))
}

/// Get a type's statistics over time, its backlog, and its failures by cause
#[utoipa::path(get, path = "/apps/{app}/types/{id}", params(OverviewQuery), responses((status = OK, body = TypeDetail)))]
async fn show_type(
    app: AppHandle,
    TaskId(name): TaskId,
    Query(query): Query<OverviewQuery>,
) -> Result<Json<TypeDetail>> {
    Ok(Json(app.type_overview(&name, query.span).await?.into()))
}

/// Get what will fire in the next 24 hours
#[utoipa::path(get, path = "/apps/{app}/timeline", params(TimelineQuery), responses((status = OK, body = TimelineView)))]
async fn timeline(
    app: AppHandle,
    Query(query): Query<TimelineQuery>,
) -> Result<Json<TimelineView>> {
    Ok(Json(app.timeline(&query).await?.into()))
}

/// Get each type's statistics for each day
#[utoipa::path(get, path = "/apps/{app}/report", params(ReportQuery), responses((status = OK, body = List<ReportRow>)))]
async fn report(app: AppHandle, Query(query): Query<ReportQuery>) -> Result<Json<List<ReportRow>>> {
    let rows = app.report(&query, "UTC").await?.rows;
    Ok(Json(rows.into_iter().map(ReportRow::from).collect()))
}

/// Get the report as CSV
#[utoipa::path(get, path = "/apps/{app}/report.csv", params(ReportQuery),
    responses((status = OK, body = String, content_type = "text/csv")))]
async fn report_csv(app: AppHandle, Query(query): Query<ReportQuery>) -> Result<impl IntoResponse> {
    let csv = report_as_csv(app.report(&query, "UTC").await?);
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv))
}
