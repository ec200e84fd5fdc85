//! Endpoints for the history, logs and the audit trail.

use axum::Json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dto::{AttemptView, AuditView, LogView, Paged};
use crate::admin::{AppHandle, AuditQuery, HistoryQuery, LogQuery, Result};
use crate::web::http::extract::{Query, TaskId};

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_attempts))
        .routes(routes!(show_log))
        .routes(routes!(list_changes))
}

/// List the history of attempts, newest first
#[utoipa::path(get, path = "/apps/{app}/history", params(HistoryQuery), responses((status = OK, body = Paged<AttemptView>)))]
async fn list_attempts(
    app: AppHandle,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<Paged<AttemptView>>> {
    Ok(Json(Paged::of(app.history(&query).await?, AttemptView::from)))
}

/// Get a page of an attempt's log
///
/// To follow it, pass the reply's `token`, and its `next` as `from`, until `is_complete`.
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/log", params(LogQuery), responses((status = OK, body = LogView)))]
async fn show_log(
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<LogQuery>,
) -> Result<Json<LogView>> {
    Ok(Json(app.log(&id, &query).await?.into()))
}

/// List the audit trail, newest first
#[utoipa::path(get, path = "/apps/{app}/audit", params(AuditQuery), responses((status = OK, body = Paged<AuditView>)))]
async fn list_changes(
    app: AppHandle,
    Query(query): Query<AuditQuery>,
) -> Result<Json<Paged<AuditView>>> {
    Ok(Json(Paged::of(app.audit_log(&query).await?, AuditView::from)))
}
