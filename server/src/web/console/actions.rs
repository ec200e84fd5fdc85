//! Handles the buttons for an app's workers, types, versions, calendars and shards.

use axum::response::Redirect;
use serde::Deserialize;
use taskbell_core::control::canary::Verdict;
use taskbell_core::name::Name;
use taskbell_core::operation::{LimitChange, Operation, Precondition};

use super::context::PageContext;
use super::forms::{Form, go_back};
use crate::admin::{ApiError, AppHandle, Result, non_blank};
use crate::web::api::dto::LimitBody;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AppAction {
    Hold,
    Release,
    DrainWorker,
    EnableWorker,
    DrainHost,
    EnableHost,
    Limit,
    Limits,
    EnableShard,
    DisableShard,
    EndRollout,
    Promote,
    Abort,
    Reset,
    RemoveCalendar,
}

#[derive(Deserialize)]
pub struct ActionForm {
    action: AppAction,
    /// The name of the type, worker, host, version, calendar or task.
    name: String,
    /// A limit or a shard.
    number: Option<u32>,
    rate: Option<String>,
    runs_per_group: Option<u32>,
    rate_per_group: Option<String>,
    revision: Option<String>,
    back: String,
}

pub async fn submit(
    cx: PageContext,
    app: AppHandle,
    Form(form): Form<ActionForm>,
) -> Result<Redirect> {
    let ActionForm {
        action,
        name: text,
        number,
        rate,
        runs_per_group,
        rate_per_group,
        revision,
        back,
    } = form;
    let name = Name::fold(&text);
    let task_type = Name::optional(Some(&text));
    let shard = || number.ok_or(ApiError::invalid("shard", "is missing"));
    let operation = match action {
        AppAction::Hold => Operation::Hold { task_type },
        AppAction::Release => Operation::Release { task_type },
        AppAction::DrainWorker => Operation::SetWorker { worker: text, drained: true },
        AppAction::EnableWorker => Operation::SetWorker { worker: text, drained: false },
        AppAction::DrainHost => Operation::SetHost { host: name, drained: true },
        AppAction::EnableHost => Operation::SetHost { host: name, drained: false },
        AppAction::Limit => {
            Operation::SetLimit { task_type: name, change: LimitChange::only_runs(number) }
        }
        AppAction::Limits => {
            let body = LimitBody {
                runs: Some(number),
                rate: Some(non_blank(&rate).map(str::to_owned)),
                runs_per_group: Some(runs_per_group),
                rate_per_group: Some(non_blank(&rate_per_group).map(str::to_owned)),
            };
            Operation::SetLimit { task_type: name, change: body.change()? }
        }
        AppAction::EnableShard => {
            Operation::SetShard { task: text, shard: shard()?, enabled: true }
        }
        AppAction::DisableShard => {
            Operation::SetShard { task: text, shard: shard()?, enabled: false }
        }
        AppAction::EndRollout => Operation::EndRollout { task_type },
        AppAction::Promote => {
            Operation::SetVerdict { version: name, verdict: Some(Verdict::Promoted) }
        }
        AppAction::Abort => {
            Operation::SetVerdict { version: name, verdict: Some(Verdict::Aborted) }
        }
        AppAction::Reset => Operation::SetVerdict { version: name, verdict: None },
        AppAction::RemoveCalendar => Operation::SetCalendar { name, calendar: None },
    };
    apply_and_redirect(&cx, &app, operation, revision, &back).await
}

/// Applies an operation, and redirects to `back` with a notice of the result.
pub async fn apply_and_redirect(
    cx: &PageContext,
    app: &AppHandle,
    operation: Operation,
    revision: Option<String>,
    back: &str,
) -> Result<Redirect> {
    let has_changed = app.operate(operation, &Precondition::at(revision)).await?;
    cx.notify_saved(has_changed);
    Ok(go_back(cx, back))
}
