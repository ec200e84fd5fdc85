//! Routes for tasks.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use taskbell_backends::store::admin::{Defined, Expect, TaskSet};
use taskbell_core::control::operation::{Operation, Seen};
use taskbell_core::run::request::Range;
use taskbell_core::trace::TraceContext;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dto::{
    AppliedTask, ApplyBody, BackfillBody, BackfillQuery, BackfillView, BulkBody, BulkResult,
    FireTime, FireTimes, List, Paged, RerunBody, RunBody, ShardBody, TaskAction, TaskBody,
    TaskDetail, TaskSummary, WhyView, cron_note,
};
use super::operate::{AsRead, Done, NoQuery, operate};
use super::{Body, PREFIX};
use crate::admin::{ApiError, AppDesk, FireTimesQuery, Result, TaskQuery, check_count};
use crate::web::http::extract::{AsAdmin, Query, TaskId};
use crate::web::paths::task_url;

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
/// They come in the order of their ids. With a filter, a task whose whole id was searched for
/// comes first, and done tasks come last.
#[utoipa::path(get, path = "/apps/{app}/tasks", params(TaskQuery), responses((status = OK, body = Paged<TaskSummary>)))]
async fn list_tasks(
    app: AppDesk,
    Query(query): Query<TaskQuery>,
) -> Result<Json<Paged<TaskSummary>>> {
    let page = app.tasks(&query).await?;
    let snapshot = app.snapshot_for(&page.items).await?;
    Ok(Json(Paged::of(page, |row| TaskSummary::of(&row, &snapshot))))
}

/// Create a task
///
/// A second request with the same id gets 409, so a caller can safely try again. A `traceparent`
/// header goes into a one-shot task's context, and its handler continues that trace.
#[utoipa::path(post, path = "/apps/{app}/tasks", request_body = TaskBody, responses((status = CREATED, body = TaskDetail)))]
async fn create_task(
    app: AppDesk,
    _: Query<NoQuery>,
    headers: HeaderMap,
    Body(mut task): Body<TaskBody>,
) -> Result<Response> {
    let (id, mut task) = (task.id.take(), task.definition());
    let header = |name| headers.get(name)?.to_str().ok();
    let trace = header("traceparent").and_then(|it| TraceContext::new(it, header("tracestate")));
    trace.inspect(|trace| task.continue_trace(trace));
    let id = app.create(id, &task).await?;
    written(&app, &id, Defined::Created).await
}

/// Show a task, its open runs and why it is not running
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}", responses((status = OK, body = TaskDetail)))]
async fn show_task(app: AppDesk, TaskId(id): TaskId) -> Result<Json<TaskDetail>> {
    Ok(Json(app.detail(&id).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct PutQuery {
    /// The task's `revision` when it was read.
    revision: Option<String>,
    /// With `-` in the path, an id that a path cannot hold: `.` or `..`.
    #[serde(rename = "id")]
    _id: Option<String>,
}

/// Create a task, or replace its definition
///
/// A paused task stays paused, and an invalid one runs again. The next time is worked out afresh
/// only if `cron`, its zone or `at` has changed, which also revives a task that has ended.
#[utoipa::path(put, path = "/apps/{app}/tasks/{id}", params(PutQuery), request_body = TaskBody,
    responses((status = OK, body = TaskDetail), (status = CREATED, body = TaskDetail)))]
async fn put_task(
    app: AppDesk,
    TaskId(id): TaskId,
    Query(seen): Query<PutQuery>,
    Body(task): Body<TaskBody>,
) -> Result<Response> {
    if task.id.as_ref().is_some_and(|other| *other != id) {
        return Err(ApiError::invalid("id", "differs from the one in the path"));
    }
    let expect = seen.revision.map_or(Expect::Anything, Expect::Revision);
    written(&app, &id, app.define(&id, &task.definition(), expect).await?).await
}

async fn written(app: &AppDesk, id: &str, defined: Defined) -> Result<Response> {
    let status = if defined == Defined::Created { StatusCode::CREATED } else { StatusCode::OK };
    let location = format!("{PREFIX}{}", task_url(&app.name, id, ""));
    let task = TaskDetail::from(app.detail(id).await?);
    Ok((status, [(header::LOCATION, location)], Json(task)).into_response())
}

/// Delete a task, which cancels its running handlers (admin)
#[utoipa::path(delete, path = "/apps/{app}/tasks/{id}", params(AsRead))]
async fn delete_task(AsAdmin(app): AsAdmin, read: AsRead, TaskId(task): TaskId) -> Result<Done> {
    operate(app, read, Operation::Delete { task }).await
}

/// Say why a task is not running
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/why", responses((status = OK, body = WhyView)))]
async fn explain_task(app: AppDesk, TaskId(id): TaskId) -> Result<Json<WhyView>> {
    Ok(Json(app.detail(&id).await?.situation.why().into()))
}

/// Hold back the runs that have not started
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/pause", params(AsRead))]
async fn pause_task(app: AppDesk, read: AsRead, TaskId(task): TaskId) -> Result<Done> {
    operate(app, read, Operation::Pause { task }).await
}

/// Undo a pause, or put a mended task back to work
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/resume", params(AsRead))]
async fn resume_task(app: AppDesk, read: AsRead, TaskId(task): TaskId) -> Result<Done> {
    operate(app, read, Operation::Resume { task }).await
}

/// Bring forward the run that a task waits for, or else ask for one extra round
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/run", params(AsRead), request_body = Option<RunBody>)]
async fn run_task(
    app: AppDesk,
    read: AsRead,
    TaskId(task): TaskId,
    Body(body): Body<RunBody>,
) -> Result<Done> {
    operate(app, read, Operation::RunNow { task, data: body.data.map(|it| it.get().to_owned()) })
        .await
}

/// End the open round as failed, and drop the extra rounds that wait
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/cancel", params(AsRead))]
async fn cancel_task(app: AppDesk, read: AsRead, TaskId(task): TaskId) -> Result<Done> {
    operate(app, read, Operation::Cancel { task }).await
}

/// Run the shards of a failed round that did not succeed
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/rerun", params(AsRead), request_body = Option<RerunBody>)]
async fn rerun_task(
    app: AppDesk,
    read: AsRead,
    TaskId(task): TaskId,
    Body(body): Body<RerunBody>,
) -> Result<Done> {
    operate(app, read, Operation::Rerun { task, round: body.round, from_start: body.from_start })
        .await
}

/// Count the rounds that a backfill would add, with the first and last time
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/backfill", params(BackfillQuery), responses((status = OK, body = BackfillView)))]
async fn plan_backfill(
    app: AppDesk,
    TaskId(id): TaskId,
    Query(BackfillQuery { from, until, .. }): Query<BackfillQuery>,
) -> Result<Json<BackfillView>> {
    Ok(Json(app.plan_backfill(&id, &Range { from, until }, None).await?.into()))
}

/// Ask for an extra round for each slot in a past range
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/backfill", params(AsRead), request_body = BackfillBody)]
async fn backfill_task(
    app: AppDesk,
    read: AsRead,
    TaskId(task): TaskId,
    Body(body): Body<BackfillBody>,
) -> Result<Done> {
    let BackfillBody { limit, no_downstream, .. } = body;
    operate(app, read, Operation::Backfill { task, range: body.range(), limit, no_downstream })
        .await
}

/// Leave one shard out from the next round on, or take it in again
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/shards", params(AsRead), request_body = ShardBody)]
async fn set_shard(
    app: AppDesk,
    read: AsRead,
    TaskId(task): TaskId,
    Body(body): Body<ShardBody>,
) -> Result<Done> {
    operate(app, read, Operation::SetShard { task, shard: body.shard, enabled: body.enabled }).await
}

/// Do one thing to many tasks, each by itself
#[utoipa::path(post, path = "/apps/{app}/bulk", request_body = BulkBody, responses((status = OK, body = List<BulkResult>)))]
async fn change_tasks(
    app: AppDesk,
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
    let (range, limit, no_downstream) =
        backfill.map(|it| (it.range(), it.limit, it.no_downstream)).unwrap_or_default();
    let order = |id: String| {
        let seen = seen.get(&id).map(|it| Seen { revision: it.revision.clone(), round: it.round });
        (seen.unwrap_or_default(), action.operation(id, range.clone(), limit, no_downstream))
    };
    let results = app.operate_on_each(ids, order).await?.into_iter().map(|(id, result)| {
        let status = result.as_ref().map_or_else(ApiError::status, |_| StatusCode::NO_CONTENT);
        let (changed, error) = (matches!(result, Ok(true)), result.as_ref().err().map(Into::into));
        BulkResult { id, status: status.as_u16(), changed, error }
    });
    Ok(Json(results.collect()))
}

/// Make a set of tasks as given, all or none
#[utoipa::path(post, path = "/apps/{app}/apply", request_body = ApplyBody, responses((status = OK, body = List<AppliedTask>)))]
async fn apply_tasks(
    app: AppDesk,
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
        let task = set.tasks.iter().find(|(its, _)| *its == id);
        let cron_note = task.and_then(|(_, task)| cron_note(&task.cron));
        AppliedTask { result: (id, defined).into(), cron_note }
    };
    Ok(Json(app.apply(&set).await?.into_iter().map(result).collect()))
}

/// The first five times of a schedule
#[utoipa::path(get, path = "/apps/{app}/fire-times", params(FireTimesQuery), responses((status = OK, body = FireTimes)))]
async fn fire_times(app: AppDesk, Query(query): Query<FireTimesQuery>) -> Result<Json<FireTimes>> {
    let cron_note = cron_note(&query.cron);
    let items = app.fire_times(query).await?.into_iter().map(|at| FireTime { at }).collect();
    Ok(Json(FireTimes { items, cron_note }))
}
