//! Endpoints for the history and the audit trail.

use axum::Json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dto::{AttemptView, AuditView, Paged};
use crate::admin::{AppHandle, AuditQuery, HistoryQuery, Result};
use crate::web::http::extract::Query;

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_attempts)).routes(routes!(list_changes))
}

/// List the history of attempts, newest first
#[utoipa::path(get, path = "/apps/{app}/history", params(HistoryQuery), responses((status = OK, body = Paged<AttemptView>)))]
async fn list_attempts(
    app: AppHandle,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<Paged<AttemptView>>> {
    Ok(Json(Paged::of(app.history(&query).await?, AttemptView::from)))
}

/// List the audit trail, newest first
#[utoipa::path(get, path = "/apps/{app}/audit", params(AuditQuery), responses((status = OK, body = Paged<AuditView>)))]
async fn list_changes(
    app: AppHandle,
    Query(query): Query<AuditQuery>,
) -> Result<Json<Paged<AuditView>>> {
    Ok(Json(Paged::of(app.audit_log(&query).await?, AuditView::from)))
}
