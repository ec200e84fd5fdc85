//! Endpoints that act on many tasks: those in a list of ids, or all that match a filter.

use axum::Json;
use axum::http::StatusCode;
use taskbell_core::operation::Precondition;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Body;
use super::dto::{BulkActionBody, BulkActionView, BulkBody, BulkResult, CountView, List};
use super::operate::{NoQuery, OperationResponse};
use crate::admin::{ApiError, AppHandle, Result, check_count};
use crate::web::http::extract::{Named, Query};

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(change_tasks))
        .routes(routes!(list_bulk_actions, start_bulk_action))
        .routes(routes!(count_bulk_action))
        .routes(routes!(show_bulk_action))
        .routes(routes!(stop_bulk_action))
}

/// Apply one action to many tasks
///
/// Each task succeeds or fails on its own.
#[utoipa::path(post, path = "/apps/{app}/bulk", request_body = BulkBody, responses((status = OK, body = List<BulkResult>)))]
async fn change_tasks(
    app: AppHandle,
    _: Query<NoQuery>,
    Body(body): Body<BulkBody>,
) -> Result<Json<List<BulkResult>>> {
    let BulkBody { action, ids, range: backfill, seen } = body;
    action.check_range(&backfill)?;
    check_count("ids", ids.len())?;
    if let Some(id) = seen.keys().find(|id| !ids.contains(id)) {
        return Err(ApiError::invalid("seen", format!("{id:?} is not among the ids")));
    }
    let operation_for = |id: String| {
        let seen = seen
            .get(&id)
            .map(|task| Precondition { revision: task.revision.clone(), round: task.round });
        (seen.unwrap_or_default(), action.operation(id, backfill.as_ref()))
    };
    let results = app.operate_on_each(ids, operation_for).await?.into_iter().map(|(id, result)| {
        let status = result.as_ref().map_or_else(ApiError::status, |_| StatusCode::NO_CONTENT);
        let changed = matches!(result, Ok(true));
        let error = result.as_ref().err().map(Into::into);
        BulkResult { id, status: status.as_u16(), changed, error }
    });
    Ok(Json(results.collect()))
}

/// Start an action on all the tasks that match a filter
///
/// It runs in the background, and changes each task that matches both at its start and when its turn
/// comes, once. The response is 409 if the same action is under way.
#[utoipa::path(post, path = "/apps/{app}/bulk-actions", request_body = BulkActionBody, responses((status = CREATED, body = BulkActionView)))]
async fn start_bulk_action(
    app: AppHandle,
    _: Query<NoQuery>,
    Body(body): Body<BulkActionBody>,
) -> Result<(StatusCode, Json<BulkActionView>)> {
    let request = body.request()?;
    let bulk = app.start_bulk(&request, app.plan_bulk(&request).await?).await?;
    Ok((StatusCode::CREATED, Json(BulkActionView::of(&bulk, Vec::new()))))
}

/// Check a bulk action and count its tasks, without starting it
#[utoipa::path(post, path = "/apps/{app}/bulk-actions/count", request_body = BulkActionBody, responses((status = OK, body = CountView)))]
async fn count_bulk_action(
    app: AppHandle,
    _: Query<NoQuery>,
    Body(body): Body<BulkActionBody>,
) -> Result<Json<CountView>> {
    Ok(Json(CountView { tasks: app.plan_bulk(&body.request()?).await? }))
}

/// List the latest bulk actions, with those that have not ended first
#[utoipa::path(get, path = "/apps/{app}/bulk-actions", responses((status = OK, body = List<BulkActionView>)))]
async fn list_bulk_actions(app: AppHandle) -> Result<Json<List<BulkActionView>>> {
    Ok(Json(app.bulks().await?.iter().map(|bulk| BulkActionView::of(bulk, Vec::new())).collect()))
}

/// Get a bulk action's progress, and the first tasks that it could not change
#[utoipa::path(get, path = "/apps/{app}/bulk-actions/{name}", responses((status = OK, body = BulkActionView)))]
async fn show_bulk_action(app: AppHandle, Named(id): Named) -> Result<Json<BulkActionView>> {
    let bulk = app.bulk(&id).await?;
    Ok(Json(BulkActionView::of(&bulk, app.bulk_refusals(&bulk).await?)))
}

/// Stop a bulk action
///
/// What it has done stays done.
#[utoipa::path(post, path = "/apps/{app}/bulk-actions/{name}/stop")]
async fn stop_bulk_action(
    app: AppHandle,
    _: Query<NoQuery>,
    Named(id): Named,
) -> Result<OperationResponse> {
    Ok(OperationResponse { has_changed: app.stop_bulk(&id).await? })
}
