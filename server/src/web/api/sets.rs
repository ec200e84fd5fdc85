//! Endpoints that write and read a whole set of definitions.

use axum::Json;
use taskbell_backends::store::admin::TaskSet;
use taskbell_core::operation::{LimitChange, Operation};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Body;
use super::dto::{AppliedControl, AppliedTask, ApplyBody, ApplyView, ExportView, cron_note};
use super::operate::NoQuery;
use crate::admin::{ApiError, AppHandle, Result, TaskQuery};
use crate::web::http::extract::Query;

pub fn router() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(apply_tasks)).routes(routes!(export))
}

/// Apply a set of tasks
///
/// The tasks, calendars and limits are created or updated to match the request. Either all changes are made, or none.
#[utoipa::path(post, path = "/apps/{app}/apply", request_body = ApplyBody, responses((status = OK, body = ApplyView)))]
async fn apply_tasks(
    app: AppHandle,
    _: Query<NoQuery>,
    Body(body): Body<ApplyBody>,
) -> Result<Json<ApplyView>> {
    if body.set.trim().is_empty() {
        return Err(ApiError::invalid("set", "is blank"));
    }
    let tasks = body.tasks.into_iter().map(|mut task| Some((task.id.take()?, task.definition())));
    let tasks = tasks
        .collect::<Option<_>>()
        .ok_or_else(|| ApiError::invalid("tasks", "each needs an id"))?;
    let import = body.import.map(Into::into);
    let calendars = body.calendars.into_iter().map(|(name, calendar)| {
        (
            ("calendar", name.clone()),
            Operation::SetCalendar { name: name.into(), calendar: Some(calendar.into()) },
        )
    });
    let limits = body.limits.into_iter().map(|(name, entry)| {
        let change = LimitChange::to(entry.into());
        (("limit", name.clone()), Operation::SetLimit { task_type: name.into(), change })
    });
    let (names, controls): (Vec<_>, Vec<_>) = calendars.chain(limits).unzip();
    for ((kind, name), control) in names.iter().zip(&controls) {
        if *kind == "limit"
            && let Err(invalid) = control.check()
        {
            return Err(ApiError::invalid("limits", format!("{name:?}: {invalid}")));
        }
    }
    let set = TaskSet {
        name: body.set,
        tasks,
        controls,
        prune: body.prune,
        dry_run: body.dry_run,
        import,
    };
    let result = |(id, defined)| {
        let task = set.tasks.iter().find(|(task_id, _)| *task_id == id);
        let cron_note = task.and_then(|(_, task)| cron_note(&task.cron));
        AppliedTask { result: (id, defined).into(), cron_note }
    };
    let applied = app.apply(&set).await?;
    let control = |((kind, name), changed): ((&str, _), _)| AppliedControl {
        kind: kind.into(),
        name,
        changed,
    };
    Ok(Json(ApplyView {
        items: applied.tasks.into_iter().map(result).collect(),
        controls: names.into_iter().zip(applied.controls).map(control).collect(),
    }))
}

/// Get tasks, calendars and limits in the form that `/apply` takes
///
/// Without a `state`, tasks that have ended are left out. More than 1,000 tasks are refused.
#[utoipa::path(get, path = "/apps/{app}/export", params(TaskQuery), responses((status = OK, body = ExportView)))]
async fn export(app: AppHandle, Query(query): Query<TaskQuery>) -> Result<Json<ExportView>> {
    Ok(Json(app.export(&query).await?.into()))
}
