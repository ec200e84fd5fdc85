//! What the buttons for an app's workers, types, versions and calendars do.

use axum::response::Redirect;
use serde::Deserialize;
use taskbell_core::control::canary::Verdict;
use taskbell_core::control::operation::{Operation, Seen};
use taskbell_core::name::Name;

use super::guard::{Form, go_back};
use super::viewer::Viewer;
use crate::admin::{ApiError, AppDesk, Result};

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
    EnableShard,
    DisableShard,
    EndRollout,
    Promote,
    Abort,
    Reset,
    RemoveCalendar,
}

#[derive(Deserialize)]
pub struct AppOrder {
    action: AppAction,
    /// Of the type, worker, host, version, calendar or task.
    name: String,
    /// A limit or a shard.
    number: Option<u32>,
    revision: Option<String>,
    back: String,
}

pub async fn on_app(v: Viewer, app: AppDesk, Form(order): Form<AppOrder>) -> Result<Redirect> {
    let AppOrder { action, name: text, number, revision, back } = order;
    let (name, task_type) = (Name::normalize(&text), Name::optional(Some(&text)));
    let shard = || number.ok_or(ApiError::invalid("shard", "is missing"));
    let operation = match action {
        AppAction::Hold => Operation::Hold { task_type },
        AppAction::Release => Operation::Release { task_type },
        AppAction::DrainWorker => Operation::SetWorker { worker: text, drained: true },
        AppAction::EnableWorker => Operation::SetWorker { worker: text, drained: false },
        AppAction::DrainHost => Operation::SetHost { host: name, drained: true },
        AppAction::EnableHost => Operation::SetHost { host: name, drained: false },
        AppAction::Limit => Operation::SetLimit { task_type: name, runs: number },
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
    carry_out(&v, &app, operation, revision, &back).await
}

pub async fn carry_out(
    v: &Viewer,
    app: &AppDesk,
    operation: Operation,
    revision: Option<String>,
    back: &str,
) -> Result<Redirect> {
    let has_changed = app.operate(operation, &Seen::at(revision)).await?;
    v.notify_saved(has_changed);
    Ok(go_back(back))
}
