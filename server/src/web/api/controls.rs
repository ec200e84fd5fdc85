//! Routes for workers, holds, limits, rollouts and calendars.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{FromRequest, Request};
use serde::de::IgnoredAny;
use taskbell_core::control::canary::Verdict;
use taskbell_core::control::operation::Operation;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Body;
use super::dto::{
    CalendarBody, CalendarView, ControlsView, LimitBody, List, RolloutBody, RolloutView, Scope,
    WorkerView,
};
use super::operate::{AsRead, Done, operate};
use crate::admin::{ApiError, AppDesk, Result};
use crate::web::http::extract::{AsAdmin, Named, from_form};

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

/// A type sent in the body by mistake must not leave the whole app in scope.
impl<S: Send + Sync> FromRequest<S> for Scope {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let scope = from_form(request.uri().query().unwrap_or_default().as_bytes())?;
        let Body::<BTreeMap<String, IgnoredAny>>(body) = Body::from_request(request, state).await?;
        let misplaced = || ApiError::Malformed("it takes no body; the type goes in ?type=".into());
        body.is_empty().then_some(scope).ok_or_else(misplaced)
    }
}

/// The live workers, and those that stopped in the last hour
#[utoipa::path(get, path = "/apps/{app}/workers", responses((status = OK, body = List<WorkerView>)))]
async fn list_workers(app: AppDesk) -> Result<Json<List<WorkerView>>> {
    let (revisions, snapshot) = (app.revisions().await?, app.snapshot().await?);
    let view = |it| WorkerView::of(it, &snapshot.controls, &revisions);
    Ok(Json(snapshot.workers.iter().map(view).collect()))
}

/// Let a worker finish its runs and take no more
#[utoipa::path(post, path = "/apps/{app}/workers/{name}/drain", params(AsRead))]
async fn drain_worker(app: AppDesk, read: AsRead, Named(worker): Named) -> Result<Done> {
    operate(app, read, Operation::SetWorker { worker, drained: true }).await
}

/// Undo a worker's drain
#[utoipa::path(post, path = "/apps/{app}/workers/{name}/enable", params(AsRead))]
async fn enable_worker(app: AppDesk, read: AsRead, Named(worker): Named) -> Result<Done> {
    operate(app, read, Operation::SetWorker { worker, drained: false }).await
}

/// Drain every worker on a host, also those that start later
#[utoipa::path(post, path = "/apps/{app}/hosts/{name}/drain", params(AsRead))]
async fn drain_host(app: AppDesk, read: AsRead, Named(host): Named) -> Result<Done> {
    operate(app, read, Operation::SetHost { host: host.into(), drained: true }).await
}

/// Undo a host's drain
#[utoipa::path(post, path = "/apps/{app}/hosts/{name}/enable", params(AsRead))]
async fn enable_host(app: AppDesk, read: AsRead, Named(host): Named) -> Result<Done> {
    operate(app, read, Operation::SetHost { host: host.into(), drained: false }).await
}

/// The holds, drains, limits and verdicts in force
#[utoipa::path(get, path = "/apps/{app}/controls", responses((status = OK, body = ControlsView)))]
async fn show_controls(app: AppDesk) -> Result<Json<ControlsView>> {
    let revisions = app.revisions().await?;
    Ok(Json(ControlsView::of(&app.snapshot().await?.controls, &revisions)))
}

/// Start nothing of a type, or of the app, until it is released
#[utoipa::path(put, path = "/apps/{app}/hold", params(Scope))]
async fn hold(app: AppDesk, Scope { task_type, revision }: Scope) -> Result<Done> {
    operate(app, AsRead::at(revision), Operation::Hold { task_type }).await
}

/// End a hold
#[utoipa::path(delete, path = "/apps/{app}/hold", params(Scope))]
async fn release(app: AppDesk, Scope { task_type, revision }: Scope) -> Result<Done> {
    operate(app, AsRead::at(revision), Operation::Release { task_type }).await
}

/// Limit a type's runs at once, across all workers (admin)
#[utoipa::path(put, path = "/apps/{app}/limits/{name}", params(AsRead), request_body = LimitBody)]
async fn set_limit(
    AsAdmin(app): AsAdmin,
    read: AsRead,
    Named(name): Named,
    Body(limit): Body<LimitBody>,
) -> Result<Done> {
    operate(app, read, Operation::SetLimit { task_type: name.into(), runs: Some(limit.runs) }).await
}

/// Lift a type's limit (admin)
#[utoipa::path(delete, path = "/apps/{app}/limits/{name}", params(AsRead))]
async fn lift_limit(AsAdmin(app): AsAdmin, read: AsRead, Named(name): Named) -> Result<Done> {
    operate(app, read, Operation::SetLimit { task_type: name.into(), runs: None }).await
}

/// The rollouts, with how both versions have fared
#[utoipa::path(get, path = "/apps/{app}/rollouts", responses((status = OK, body = List<RolloutView>)))]
async fn list_rollouts(app: AppDesk) -> Result<Json<List<RolloutView>>> {
    let (revisions, snapshot) = (app.revisions().await?, app.snapshot().await?);
    Ok(Json(snapshot.controls.rollouts().map(|it| RolloutView::of(it, &revisions)).collect()))
}

/// Start a rollout, or change the one that its type or the app has (admin)
#[utoipa::path(put, path = "/apps/{app}/rollouts", params(AsRead), request_body = RolloutBody)]
async fn roll_out(
    AsAdmin(app): AsAdmin,
    read: AsRead,
    Body(rollout): Body<RolloutBody>,
) -> Result<Done> {
    operate(app, read, Operation::RollOut { rollout: rollout.into() }).await
}

/// End a rollout, and leave its version a canary (admin)
#[utoipa::path(delete, path = "/apps/{app}/rollouts", params(Scope))]
async fn end_rollout(AsAdmin(app): AsAdmin, Scope { task_type, revision }: Scope) -> Result<Done> {
    operate(app, AsRead::at(revision), Operation::EndRollout { task_type }).await
}

/// Make a version's workers stable ones too (admin)
#[utoipa::path(post, path = "/apps/{app}/versions/{name}/promote", params(AsRead))]
async fn promote_version(
    AsAdmin(app): AsAdmin,
    read: AsRead,
    Named(version): Named,
) -> Result<Done> {
    judge(app, read, version, Some(Verdict::Promoted)).await
}

/// Send all of a version's work to the stable workers (admin)
#[utoipa::path(post, path = "/apps/{app}/versions/{name}/abort", params(AsRead))]
async fn abort_version(AsAdmin(app): AsAdmin, read: AsRead, Named(version): Named) -> Result<Done> {
    judge(app, read, version, Some(Verdict::Aborted)).await
}

/// Make a promoted or aborted version a plain canary again (admin)
#[utoipa::path(post, path = "/apps/{app}/versions/{name}/reset", params(AsRead))]
async fn reset_version(AsAdmin(app): AsAdmin, read: AsRead, Named(version): Named) -> Result<Done> {
    judge(app, read, version, None).await
}

async fn judge(
    app: AppDesk,
    read: AsRead,
    version: String,
    verdict: Option<Verdict>,
) -> Result<Done> {
    operate(app, read, Operation::SetVerdict { version: version.into(), verdict }).await
}

/// The calendars, in the order of their names
#[utoipa::path(get, path = "/apps/{app}/calendars", responses((status = OK, body = List<CalendarView>)))]
async fn list_calendars(app: AppDesk) -> Result<Json<List<CalendarView>>> {
    let (revisions, calendars) = (app.revisions().await?, app.calendars().await?);
    Ok(Json(calendars.into_iter().map(|it| CalendarView::of(it, &revisions)).collect()))
}

/// Define or replace a calendar (admin)
#[utoipa::path(put, path = "/apps/{app}/calendars/{name}", params(AsRead), request_body = CalendarBody)]
async fn put_calendar(
    AsAdmin(app): AsAdmin,
    read: AsRead,
    Named(name): Named,
    Body(body): Body<CalendarBody>,
) -> Result<Done> {
    operate(app, read, Operation::SetCalendar { name: name.into(), calendar: Some(body.into()) })
        .await
}

/// Remove a calendar (admin)
#[utoipa::path(delete, path = "/apps/{app}/calendars/{name}", params(AsRead))]
async fn delete_calendar(AsAdmin(app): AsAdmin, read: AsRead, Named(name): Named) -> Result<Done> {
    operate(app, read, Operation::SetCalendar { name: name.into(), calendar: None }).await
}
