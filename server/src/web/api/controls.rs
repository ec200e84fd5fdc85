//! Endpoints for workers, holds, limits, rollouts and calendars.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{FromRequest, Request};
use serde::de::IgnoredAny;
use taskbell_core::control::canary::Verdict;
use taskbell_core::control::limit::Limit;
use taskbell_core::operation::{LimitChange, Operation};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Body;
use super::dto::{
    CalendarBody, CalendarView, ControlsView, LimitBody, List, RolloutBody, RolloutView, Scope,
    WorkerView,
};
use super::operate::{OperationResponse, Preconditions, operate};
use crate::admin::{ApiError, AppHandle, Result};
use crate::web::auth::AsAdmin;
use crate::web::http::extract::{Named, from_form};

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_workers))
        .routes(routes!(drain_worker))
        .routes(routes!(enable_worker))
        .routes(routes!(drain_host))
        .routes(routes!(enable_host))
        .routes(routes!(show_controls))
        .routes(routes!(hold, release))
        .routes(routes!(set_limit, lift_limit))
        .routes(routes!(list_rollouts, roll_out, end_rollout))
        .routes(routes!(promote_version))
        .routes(routes!(abort_version))
        .routes(routes!(reset_version))
        .routes(routes!(list_calendars))
        .routes(routes!(put_calendar, delete_calendar))
}

/// Rejects a request that has a body. Otherwise a type that was put in the body by mistake would be
/// ignored, and the operation would apply to the whole app.
impl<S: Send + Sync> FromRequest<S> for Scope {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let scope = from_form(request.uri().query().unwrap_or_default().as_bytes())?;
        let Body::<BTreeMap<String, IgnoredAny>>(body) = Body::from_request(request, state).await?;
        if !body.is_empty() {
            return Err(ApiError::Malformed("it takes no body; the type goes in ?type=".into()));
        }
        Ok(scope)
    }
}

/// List the live workers, and those that stopped in the last hour
#[utoipa::path(get, path = "/apps/{app}/workers", responses((status = OK, body = List<WorkerView>)))]
async fn list_workers(app: AppHandle) -> Result<Json<List<WorkerView>>> {
    let revisions = app.revisions().await?;
    let snapshot = app.snapshot().await?;
    let view = |worker| WorkerView::of(worker, &snapshot.controls, &revisions);
    Ok(Json(snapshot.workers.iter().map(view).collect()))
}

/// Drain a worker
///
/// The worker finishes its runs and takes no new ones.
#[utoipa::path(post, path = "/apps/{app}/workers/{name}/drain", params(Preconditions))]
async fn drain_worker(
    app: AppHandle,
    preconditions: Preconditions,
    Named(worker): Named,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::SetWorker { worker, drained: true }).await
}

/// Enable a drained worker
#[utoipa::path(post, path = "/apps/{app}/workers/{name}/enable", params(Preconditions))]
async fn enable_worker(
    app: AppHandle,
    preconditions: Preconditions,
    Named(worker): Named,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::SetWorker { worker, drained: false }).await
}

/// Drain every worker on a host, including workers that start later
#[utoipa::path(post, path = "/apps/{app}/hosts/{name}/drain", params(Preconditions))]
async fn drain_host(
    app: AppHandle,
    preconditions: Preconditions,
    Named(host): Named,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::SetHost { host: host.into(), drained: true }).await
}

/// Enable a drained host
#[utoipa::path(post, path = "/apps/{app}/hosts/{name}/enable", params(Preconditions))]
async fn enable_host(
    app: AppHandle,
    preconditions: Preconditions,
    Named(host): Named,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::SetHost { host: host.into(), drained: false }).await
}

/// Get the current holds, drains, limits, and promoted or aborted versions
#[utoipa::path(get, path = "/apps/{app}/controls", responses((status = OK, body = ControlsView)))]
async fn show_controls(app: AppHandle) -> Result<Json<ControlsView>> {
    let revisions = app.revisions().await?;
    Ok(Json(ControlsView::of(&app.snapshot().await?.controls, &revisions)))
}

/// Hold a type or the whole app
///
/// None of its runs start until it is released.
#[utoipa::path(put, path = "/apps/{app}/hold", params(Scope))]
async fn hold(app: AppHandle, Scope { task_type, revision }: Scope) -> Result<OperationResponse> {
    operate(app, Preconditions::with_revision(revision), Operation::Hold { task_type }).await
}

/// Release a hold
#[utoipa::path(delete, path = "/apps/{app}/hold", params(Scope))]
async fn release(
    app: AppHandle,
    Scope { task_type, revision }: Scope,
) -> Result<OperationResponse> {
    operate(app, Preconditions::with_revision(revision), Operation::Release { task_type }).await
}

/// Set or remove some of a type's limits (admin)
#[utoipa::path(put, path = "/apps/{app}/limits/{name}", params(Preconditions), request_body = LimitBody)]
async fn set_limit(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Named(name): Named,
    Body(limit): Body<LimitBody>,
) -> Result<OperationResponse> {
    let change = limit.change()?;
    operate(app, preconditions, Operation::SetLimit { task_type: name.into(), change }).await
}

/// Remove all of a type's limits (admin)
#[utoipa::path(delete, path = "/apps/{app}/limits/{name}", params(Preconditions))]
async fn lift_limit(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Named(name): Named,
) -> Result<OperationResponse> {
    let change = LimitChange::to(Limit::default());
    operate(app, preconditions, Operation::SetLimit { task_type: name.into(), change }).await
}

/// List the rollouts, with the failure rates of the canary and the stable version
#[utoipa::path(get, path = "/apps/{app}/rollouts", responses((status = OK, body = List<RolloutView>)))]
async fn list_rollouts(app: AppHandle) -> Result<Json<List<RolloutView>>> {
    let revisions = app.revisions().await?;
    let snapshot = app.snapshot().await?;
    Ok(Json(
        snapshot.controls.rollouts().map(|rollout| RolloutView::of(rollout, &revisions)).collect(),
    ))
}

/// Start or change the rollout of a type or of the whole app (admin)
#[utoipa::path(put, path = "/apps/{app}/rollouts", params(Preconditions), request_body = RolloutBody)]
async fn roll_out(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Body(rollout): Body<RolloutBody>,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::RollOut { rollout: rollout.into() }).await
}

/// End a rollout (admin)
///
/// Its version remains a canary.
#[utoipa::path(delete, path = "/apps/{app}/rollouts", params(Scope))]
async fn end_rollout(
    AsAdmin(app): AsAdmin,
    Scope { task_type, revision }: Scope,
) -> Result<OperationResponse> {
    operate(app, Preconditions::with_revision(revision), Operation::EndRollout { task_type }).await
}

/// Promote a version (admin)
///
/// Its workers then also count as stable workers.
#[utoipa::path(post, path = "/apps/{app}/versions/{name}/promote", params(Preconditions))]
async fn promote_version(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Named(version): Named,
) -> Result<OperationResponse> {
    set_verdict(app, preconditions, version, Some(Verdict::Promoted)).await
}

/// Abort a version (admin)
///
/// All of its work then goes to the stable workers.
#[utoipa::path(post, path = "/apps/{app}/versions/{name}/abort", params(Preconditions))]
async fn abort_version(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Named(version): Named,
) -> Result<OperationResponse> {
    set_verdict(app, preconditions, version, Some(Verdict::Aborted)).await
}

/// Reset a promoted or aborted version to an ordinary canary (admin)
#[utoipa::path(post, path = "/apps/{app}/versions/{name}/reset", params(Preconditions))]
async fn reset_version(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Named(version): Named,
) -> Result<OperationResponse> {
    set_verdict(app, preconditions, version, None).await
}

async fn set_verdict(
    app: AppHandle,
    preconditions: Preconditions,
    version: String,
    verdict: Option<Verdict>,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::SetVerdict { version: version.into(), verdict }).await
}

/// List the calendars, ordered by name
#[utoipa::path(get, path = "/apps/{app}/calendars", responses((status = OK, body = List<CalendarView>)))]
async fn list_calendars(app: AppHandle) -> Result<Json<List<CalendarView>>> {
    let revisions = app.revisions().await?;
    let calendars = app.calendars().await?;
    Ok(Json(calendars.into_iter().map(|calendar| CalendarView::of(calendar, &revisions)).collect()))
}

/// Create or replace a calendar (admin)
#[utoipa::path(put, path = "/apps/{app}/calendars/{name}", params(Preconditions), request_body = CalendarBody)]
async fn put_calendar(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Named(name): Named,
    Body(body): Body<CalendarBody>,
) -> Result<OperationResponse> {
    operate(
        app,
        preconditions,
        Operation::SetCalendar { name: name.into(), calendar: Some(body.into()) },
    )
    .await
}

/// Delete a calendar (admin)
#[utoipa::path(delete, path = "/apps/{app}/calendars/{name}", params(Preconditions))]
async fn delete_calendar(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    Named(name): Named,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::SetCalendar { name: name.into(), calendar: None }).await
}
