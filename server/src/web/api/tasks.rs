//! Endpoints for tasks.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use taskbell_backends::store::admin::{Defined, Expect};
use taskbell_core::operation::Operation;
use taskbell_core::rules::backfill::Range;
use taskbell_core::trace::TraceContext;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dto::{
    BackfillBody, BackfillQuery, BackfillView, ChainView, DebounceQuery, FireTime, FireTimes,
    Paged, RerunBody, RunBody, ShardBody, TaskBody, TaskDetail, TaskSummary, WhyView, cron_note,
};
use super::operate::{OperationResponse, Preconditions, operate};
use super::{Body, task_endpoint};
use crate::admin::{ApiError, AppHandle, ChainQuery, FireTimesQuery, Result, TaskQuery};
use crate::web::auth::AsAdmin;
use crate::web::http::extract::{Query, TaskId};

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_tasks, create_task))
        .routes(routes!(show_task, put_task, delete_task))
        .routes(routes!(explain_task))
        .routes(routes!(pause_task))
        .routes(routes!(resume_task))
        .routes(routes!(run_task))
        .routes(routes!(retry_task))
        .routes(routes!(cancel_task))
        .routes(routes!(rerun_task))
        .routes(routes!(plan_backfill, backfill_task))
        .routes(routes!(set_shard))
        .routes(routes!(show_chain))
        .routes(routes!(fire_times))
}

/// Search tasks
///
/// Tasks are ordered by id, except that one whose id equals the search text comes first.
#[utoipa::path(get, path = "/apps/{app}/tasks", params(TaskQuery), responses((status = OK, body = Paged<TaskSummary>)))]
async fn list_tasks(
    app: AppHandle,
    Query(query): Query<TaskQuery>,
) -> Result<Json<Paged<TaskSummary>>> {
    let page = app.tasks(&query).await?;
    let snapshot = app.snapshot_for(&page.items).await?;
    Ok(Json(Paged::of(page, |row| TaskSummary::of(&row, &snapshot))))
}

/// Create a task
///
/// A second request with the same id gets 409, so a caller can safely retry. A `traceparent` header
/// is stored in a one-shot task's context, and the task's handler continues that trace.
#[utoipa::path(post, path = "/apps/{app}/tasks", params(DebounceQuery), request_body = TaskBody,
    responses((status = CREATED, body = TaskDetail), (status = OK, body = TaskDetail)))]
async fn create_task(
    app: AppHandle,
    Query(query): Query<DebounceQuery>,
    headers: HeaderMap,
    Body(mut body): Body<TaskBody>,
) -> Result<Response> {
    let id = body.id.take();
    let mut task = body.definition();
    let header = |name| headers.get(name)?.to_str().ok();
    if let Some(parent) = header("traceparent")
        && let Some(trace) = TraceContext::new(parent, header("tracestate"))
    {
        task.continue_trace(&trace);
    }
    let (id, defined) = match query.parse()? {
        Some(debounce) => (app.debounce(id, &task, debounce).await?, Defined::Updated(Vec::new())),
        None => (app.create(id, &task).await?, Defined::Created),
    };
    saved_task_response(&app, &id, defined).await
}

/// Get a task, its open runs and the reason why it is not running
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}", responses((status = OK, body = TaskDetail)))]
async fn show_task(app: AppHandle, TaskId(id): TaskId) -> Result<Json<TaskDetail>> {
    Ok(Json(app.detail(&id).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct PutQuery {
    /// The task's `revision` when it was read. If the task has been edited since, the response is
    /// 409.
    revision: Option<String>,
    /// The task's id if it is `.` or `..`, which a path cannot hold. Put `-` in the path instead.
    #[serde(rename = "id")]
    _id: Option<String>,
}

/// Create a task, or replace its definition
///
/// A paused task stays paused, and an invalid task runs again. The next time is recomputed if
/// `cron` or `at` has changed, or the `time_zone` of a cron expression.
///
/// A task that has ended runs again if `cron` or `at` has changed, or if it is recurring and its
/// `until` or `max_rounds` option has changed. A change of `time_zone` alone does not revive it.
///
/// Giving a task its first parent, or removing its last, counts as a change of `at` if the body has
/// one.
#[utoipa::path(put, path = "/apps/{app}/tasks/{id}", params(PutQuery), request_body = TaskBody,
    responses((status = OK, body = TaskDetail), (status = CREATED, body = TaskDetail)))]
async fn put_task(
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<PutQuery>,
    Body(task): Body<TaskBody>,
) -> Result<Response> {
    if task.id.as_ref().is_some_and(|other| *other != id) {
        return Err(ApiError::invalid("id", "differs from the one in the path"));
    }
    let expect = query.revision.map_or(Expect::Anything, Expect::Revision);
    saved_task_response(&app, &id, app.define(&id, &task.definition(), expect).await?).await
}

async fn saved_task_response(app: &AppHandle, id: &str, defined: Defined) -> Result<Response> {
    let status = if defined == Defined::Created { StatusCode::CREATED } else { StatusCode::OK };
    let location = task_endpoint(app, id, "");
    let task = TaskDetail::from(app.detail(id).await?);
    Ok((status, [(header::LOCATION, location)], Json(task)).into_response())
}

/// Delete a task and cancel its running handlers (admin)
#[utoipa::path(delete, path = "/apps/{app}/tasks/{id}", params(Preconditions))]
async fn delete_task(
    AsAdmin(app): AsAdmin,
    preconditions: Preconditions,
    TaskId(task): TaskId,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::Delete { task }).await
}

/// Explain why a task is not running
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/why", responses((status = OK, body = WhyView)))]
async fn explain_task(app: AppHandle, TaskId(id): TaskId) -> Result<Json<WhyView>> {
    Ok(Json(app.detail(&id).await?.situation.why().into()))
}

/// Pause a task
///
/// Runs that have not started are held back.
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/pause", params(Preconditions))]
async fn pause_task(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::Pause { task }).await
}

/// Resume a paused task, or an invalid task that has been fixed
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/resume", params(Preconditions))]
async fn resume_task(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::Resume { task }).await
}

/// Run a task now
///
/// This brings forward the run that the task is waiting for. If there is none, it requests one
/// extra round, which has none of a failed round's steps. It does not end a suspended run's wait.
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/run", params(Preconditions), request_body = Option<RunBody>)]
async fn run_task(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
    Body(body): Body<RunBody>,
) -> Result<OperationResponse> {
    operate(
        app,
        preconditions,
        Operation::RunNow { task, data: body.data.map(|json| json.get().to_owned()) },
    )
    .await
}

/// Start a task's runs that wait for a retry now
///
/// It does not end a suspended run's wait, and answers 422 if there is nothing else to start.
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/retry", params(Preconditions))]
async fn retry_task(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::Retry { task }).await
}

/// Cancel a task's round
///
/// The open round ends as failed, and the extra rounds that are waiting are dropped.
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/cancel", params(Preconditions))]
async fn cancel_task(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
) -> Result<OperationResponse> {
    operate(app, preconditions, Operation::Cancel { task }).await
}

/// Rerun a failed round
///
/// Only the shards that did not succeed run again. They keep their checkpoints and steps, unless
/// `from_start` is set.
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/rerun", params(Preconditions), request_body = Option<RerunBody>)]
async fn rerun_task(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
    Body(body): Body<RerunBody>,
) -> Result<OperationResponse> {
    operate(
        app,
        preconditions,
        Operation::Rerun { task, round: body.round, from_start: body.from_start },
    )
    .await
}

/// Preview a backfill
///
/// Returns the number of rounds that it would add, and the first and last planned time.
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/backfill", params(BackfillQuery), responses((status = OK, body = BackfillView)))]
async fn plan_backfill(
    app: AppHandle,
    TaskId(id): TaskId,
    Query(BackfillQuery { from, until, .. }): Query<BackfillQuery>,
) -> Result<Json<BackfillView>> {
    Ok(Json(app.plan_backfill(&id, &Range { from, until }, None).await?.into()))
}

/// Backfill a task
///
/// This requests an extra round for each fire time in a past range.
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/backfill", params(Preconditions), request_body = BackfillBody)]
async fn backfill_task(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
    Body(body): Body<BackfillBody>,
) -> Result<OperationResponse> {
    let BackfillBody { limit, no_downstream, .. } = body;
    operate(
        app,
        preconditions,
        Operation::Backfill { task, range: body.range(), limit, no_downstream },
    )
    .await
}

/// Disable a shard from the next round on, or enable it again
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/shards", params(Preconditions), request_body = ShardBody)]
async fn set_shard(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
    Body(body): Body<ShardBody>,
) -> Result<OperationResponse> {
    operate(
        app,
        preconditions,
        Operation::SetShard { task, shard: body.shard, enabled: body.enabled },
    )
    .await
}

/// Get the chain that a task belongs to, with each task's state for one period
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/chain", params(ChainQuery), responses((status = OK, body = ChainView)))]
async fn show_chain(
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<ChainQuery>,
) -> Result<Json<ChainView>> {
    Ok(Json(app.chain(&id, &query).await?.into()))
}

/// Preview the first five fire times of a schedule
#[utoipa::path(get, path = "/apps/{app}/fire-times", params(FireTimesQuery), responses((status = OK, body = FireTimes)))]
async fn fire_times(
    app: AppHandle,
    Query(query): Query<FireTimesQuery>,
) -> Result<Json<FireTimes>> {
    let cron_note = cron_note(&query.cron);
    let items = app.fire_times(query).await?.into_iter().map(|at| FireTime { at }).collect();
    Ok(Json(FireTimes { items, cron_note }))
}
