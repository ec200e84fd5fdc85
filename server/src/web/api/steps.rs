//! Endpoints for a task's steps, signals and result.

use axum::Json;
use taskbell_core::operation::Operation;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Body;
use super::dto::{ResultView, SignalBody, StepsView};
use super::operate::{OperationResponse, Preconditions, operate};
use crate::admin::{AppHandle, Result, ResultQuery, StepsQuery};
use crate::web::http::extract::{Query, TaskId};

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_steps))
        .routes(routes!(send_signal))
        .routes(routes!(wait_for_result))
}

/// Get a task's steps and unread signals
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/steps", params(StepsQuery), responses((status = OK, body = StepsView)))]
async fn list_steps(
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<StepsQuery>,
) -> Result<Json<StepsView>> {
    Ok(Json(app.steps(&id, &query).await?.into()))
}

/// Send a signal to a task
///
/// The task keeps it until a run waits for that name. Each request sends another signal.
#[utoipa::path(post, path = "/apps/{app}/tasks/{id}/signals", params(Preconditions), request_body = SignalBody)]
async fn send_signal(
    app: AppHandle,
    preconditions: Preconditions,
    TaskId(task): TaskId,
    Body(SignalBody { name, data }): Body<SignalBody>,
) -> Result<OperationResponse> {
    let data = data.map(|json| json.get().to_owned());
    operate(app, preconditions, Operation::Signal { task, name, data }).await
}

/// Get a task's result, or wait for it
///
/// The status is 200 also if the task has failed, or has not ended in time.
#[utoipa::path(get, path = "/apps/{app}/tasks/{id}/result", params(ResultQuery), responses((status = OK, body = ResultView)))]
async fn wait_for_result(
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<ResultQuery>,
) -> Result<Json<ResultView>> {
    let result = app.result(&id, &query).await?;
    Ok(Json(ResultView::of(id, result)))
}
