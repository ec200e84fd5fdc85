//! Endpoints for tasks.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use taskbell_backends::store::admin::{Defined, Expect, TaskSet};
use taskbell_core::operation::{Operation, Precondition};
use taskbell_core::rules::backfill::Range;
use taskbell_core::trace::TraceContext;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dto::{
    AppliedTask, ApplyBody, BackfillBody, BackfillQuery, BackfillView, BulkBody, BulkResult,
    FireTime, FireTimes, List, Paged, RerunBody, RunBody, ShardBody, TaskAction, TaskBody,
    TaskDetail, TaskSummary, WhyView, cron_note,
};
use super::operate::{NoQuery, OperationResponse, Preconditions, operate};
use super::{Body, PREFIX};
use crate::admin::{ApiError, AppHandle, FireTimesQuery, Result, TaskQuery, check_count};
use crate::paths::task_url;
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
        .routes(routes!(cancel_task))
        .routes(routes!(rerun_task))
        .routes(routes!(plan_backfill, backfill_task))
        .routes(routes!(set_shard))
        .routes(routes!(change_tasks))
        .routes(routes!(apply_tasks))
        .routes(routes!(fire_times))
}

/// Search tasks
///
/// Tasks are ordered by id. With a filter, a task whose id equals the search text comes first, and
/// done tasks come last.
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
#[utoipa::path(post, path = "/apps/{app}/tasks", request_body = TaskBody, responses((status = CREATED, body = TaskDetail)))]
async fn create_task(
    app: AppHandle,
    _: Query<NoQuery>,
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
    let id = app.create(id, &task).await?;
    saved_task_response(&app, &id, Defined::Created).await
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
    let location = format!("{PREFIX}{}", task_url(&app.name, id, ""));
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
/// extra round.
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
/// Only the shards that did not succeed run again.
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
    if matches!(action, TaskAction::Backfill) && backfill.is_none() {
        return Err(ApiError::invalid("range", "a backfill needs one"));
    }
    check_count("ids", ids.len())?;
    if let Some(id) = seen.keys().find(|id| !ids.contains(id)) {
        return Err(ApiError::invalid("seen", format!("{id:?} is not among the ids")));
    }
    let range = backfill.as_ref().map(BackfillBody::range).unwrap_or_default();
    let limit = backfill.as_ref().and_then(|backfill| backfill.limit);
    let no_downstream = backfill.is_some_and(|backfill| backfill.no_downstream);
    let operation_for = |id: String| {
        let seen = seen
            .get(&id)
            .map(|task| Precondition { revision: task.revision.clone(), round: task.round });
        (seen.unwrap_or_default(), action.operation(id, range.clone(), limit, no_downstream))
    };
    let results = app.operate_on_each(ids, operation_for).await?.into_iter().map(|(id, result)| {
        let status = result.as_ref().map_or_else(ApiError::status, |_| StatusCode::NO_CONTENT);
        let changed = matches!(result, Ok(true));
        let error = result.as_ref().err().map(Into::into);
        BulkResult { id, status: status.as_u16(), changed, error }
    });
    Ok(Json(results.collect()))
}

/// Apply a set of tasks
///
/// The tasks are created or updated to match the request. Either all changes are made, or none.
#[utoipa::path(post, path = "/apps/{app}/apply", request_body = ApplyBody, responses((status = OK, body = List<AppliedTask>)))]
async fn apply_tasks(
    app: AppHandle,
    _: Query<NoQuery>,
    Body(body): Body<ApplyBody>,
) -> Result<Json<List<AppliedTask>>> {
    if body.set.trim().is_empty() {
        return Err(ApiError::invalid("set", "is blank"));
    }
    let tasks = body.tasks.into_iter().map(|mut task| Some((task.id.take()?, task.definition())));
    let tasks = tasks
        .collect::<Option<_>>()
        .ok_or_else(|| ApiError::invalid("tasks", "each needs an id"))?;
    let import = body.import.map(Into::into);
    let set = TaskSet { name: body.set, tasks, prune: body.prune, dry_run: body.dry_run, import };
    let result = |(id, defined)| {
        let task = set.tasks.iter().find(|(task_id, _)| *task_id == id);
        let cron_note = task.and_then(|(_, task)| cron_note(&task.cron));
        AppliedTask { result: (id, defined).into(), cron_note }
    };
    Ok(Json(app.apply(&set).await?.into_iter().map(result).collect()))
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
