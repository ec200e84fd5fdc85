//! What the buttons for tasks do.

use std::collections::HashMap;

use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use maud::Markup;
use serde::Deserialize;
use taskbell_core::control::operation::{Operation, Seen};
use taskbell_core::name::digest;
use taskbell_core::run::request::{BackfillPlan, Range};
use taskbell_core::say;
use taskbell_core::sentence::Sentence;

use super::guard::go_back;
use super::question::{Confirmable, Confirmation};
use super::viewer::Viewer;
use super::widgets::{app_url, hidden};
use crate::admin::roles::Role;
use crate::admin::{ApiError, AppDesk, Result, check_count, filled};
use crate::web::api::dto::TaskAction;

#[derive(Deserialize)]
pub struct TaskOrder {
    action: TaskAction,
    #[serde(default, rename = "id")]
    ids: Vec<String>,
    /// As [`as_seen`] writes them.
    #[serde(default)]
    seen: Vec<String>,
    round: Option<u32>,
    data: Option<String>,
    from: Option<String>,
    until: Option<String>,
    no_downstream: Option<String>,
    back: String,
}

/// Tells [`carry_out`] how a page showed a task.
pub fn as_seen(id: &str, revision: &str, round: Option<i64>) -> Markup {
    let round = round.map(|it| it.to_string()).unwrap_or_default();
    hidden(&[("seen", &format!("{revision} {round} {id}"))])
}

impl TaskOrder {
    fn seen(&self, id: &str) -> Seen {
        let read = |text: &String| match Vec::from_iter(text.splitn(3, ' '))[..] {
            [revision, round, of] if of == id => {
                // The list shows no round's outcome, and a rerun refuses one that has not failed.
                let round =
                    round.parse().ok().filter(|_| !matches!(self.action, TaskAction::Rerun));
                Some(Seen { revision: Some(revision.to_owned()), round })
            }
            _ => None,
        };
        self.seen.iter().find_map(read).unwrap_or_default()
    }

    fn range(&self) -> Result<Range> {
        let ends = filled(&self.from).zip(filled(&self.until));
        let (from, until) =
            ends.ok_or(ApiError::Incomplete(say!("Give both ends of the range.")))?;
        Ok(Range { from: from.to_owned(), until: Some(until.to_owned()) })
    }

    fn question(&self) -> Option<Sentence> {
        let (count, ids) = (self.ids.len(), self.ids.join(", "));
        Some(match (self.action, count) {
            (TaskAction::Delete, 1) => {
                say!("Delete 1 task, {ids}? This cannot be undone.", ids = ids)
            }
            (TaskAction::Delete, _) => {
                say!(
                    "Delete {count} tasks? This cannot be undone. They are {ids}.",
                    count = count,
                    ids = ids
                )
            }
            (TaskAction::Cancel, 1) => say!(
                "End the open round of 1 task, {ids}, as failed, and drop its extra rounds?",
                ids = ids
            ),
            (TaskAction::Cancel, _) => say!(
                "End the open rounds of {count} tasks as failed, and drop their extra rounds? They are {ids}.",
                count = count,
                ids = ids
            ),
            _ => return None,
        })
    }

    /// A backfill runs what its plan showed.
    fn operation(&self, task: String, plans: &HashMap<String, BackfillPlan>) -> Operation {
        let plan = plans.get(&task);
        let planned = plan.and_then(|it| Some(Range::between(it.first?, it.last?)));
        let range = planned.or(self.range().ok()).unwrap_or_default();
        match self.action {
            TaskAction::Run => Operation::RunNow { task, data: filled(&self.data).map(Into::into) },
            TaskAction::Rerun => Operation::Rerun { task, round: self.round, from_start: false },
            action => action.operation(
                task,
                range,
                plan.map(|it| it.rounds),
                self.no_downstream.is_some(),
            ),
        }
    }
}

pub async fn carry_out(
    v: Viewer,
    app: AppDesk,
    Confirmable(order, confirmation): Confirmable<TaskOrder>,
) -> Result<Response> {
    let mut plans = HashMap::new();
    app.require(Role::needed_for(&order.operation(String::new(), &plans)))?;
    check_count("id", order.ids.len())?;
    if order.ids.is_empty() {
        return Err(ApiError::Incomplete(say!("Choose some tasks first.")));
    }
    let question = match order.action {
        TaskAction::Backfill => plan(&v, &app, &order, &confirmation, &mut plans).await?,
        _ => order.question().and_then(|it| confirmation.ask(&v, &v.say(&it), "yes")),
    };
    if let Some(question) = question {
        return Ok(question);
    }

    let each = |id: String| (order.seen(&id), order.operation(id, &plans));
    let results = app.operate_on_each(order.ids.clone(), each).await?;
    v.notify(&notice(&v, order.action, &results)?);
    let tasks = app_url(&app, "/tasks");
    let page_is_gone =
        matches!(order.action, TaskAction::Delete) && order.back.starts_with(&format!("{tasks}/"));
    Ok(go_back(if page_is_gone { &tasks } else { &order.back }).into_response())
}

/// Gives the question about a backfill, until it is confirmed, and then leaves its plans.
async fn plan(
    v: &Viewer,
    app: &AppDesk,
    order: &TaskOrder,
    confirmation: &Confirmation,
    plans: &mut HashMap<String, BackfillPlan>,
) -> Result<Option<Response>> {
    let range = order.range()?;
    let Some(token) = confirmation.token() else { return Ok(None) };
    // A range that ends today grows while the question is open.
    let asked_at = token.split(' ').next().and_then(|time| time.parse().ok());
    let as_of = asked_at.unwrap_or_else(Timestamp::now);
    let mut lines = vec![v.t("Run these rounds?").to_owned()];
    for id in &order.ids {
        let plan = app.plan_backfill(id, &range, Some(as_of)).await;
        let sentence = plan.as_ref().map_or_else(ApiError::sentence, BackfillPlan::sentence);
        lines.push(format!("{id}: {}", v.say(&sentence)));
        match plan {
            Ok(plan) => plans.extend([(id.clone(), plan)]),
            Err(outage @ ApiError::Unavailable(_)) => return Err(outage),
            Err(_) => {}
        }
    }
    let (question, has_rounds) = (lines.join("\n"), plans.values().any(|it| it.rounds > 0));
    let token = format!("{as_of} {}", digest(&[&question]));
    Ok(confirmation.ask(v, &question, &token).filter(|_| has_rounds))
}

/// An error if every task refused.
fn notice(v: &Viewer, action: TaskAction, results: &[(String, Result<bool>)]) -> Result<String> {
    if let (true, Some((_, Err(refusal)))) =
        (results.iter().all(|(_, it)| it.is_err()), results.first())
    {
        return Err(refusal.clone());
    }
    let left: Vec<_> = results.iter().filter(|(_, it)| !matches!(it, Ok(true))).collect();
    let done = v.say(&done(action, results.len() - left.len()));
    let Some((id, result)) = left.iter().find(|(_, it)| it.is_err()).or(left.first()) else {
        return Ok(done);
    };
    let unchanged = |_: &bool| say!("it was so already, or is on its way");
    Ok(v.say(&say!(
        "{done} Left as they were: {count}, such as {task} ({cause}).",
        done = done,
        count = left.len(),
        task = id,
        cause = v.say(&result.as_ref().map_or_else(ApiError::sentence, unchanged))
    )))
}

fn done(action: TaskAction, count: usize) -> Sentence {
    match action {
        TaskAction::Pause => say!("Tasks paused: {count}.", count = count),
        TaskAction::Resume => say!("Tasks resumed: {count}.", count = count),
        TaskAction::Run => say!("Tasks asked to run now: {count}.", count = count),
        TaskAction::Cancel => say!("Rounds cancelled: {count}.", count = count),
        TaskAction::Rerun => say!("Reruns asked for: {count}.", count = count),
        TaskAction::Backfill => say!("Backfills asked for: {count}.", count = count),
        TaskAction::Delete => say!("Tasks deleted: {count}.", count = count),
    }
}
