//! The forms behind the buttons for tasks, and their handler.

use std::collections::HashMap;

use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_core::admin::why::Situation;
use taskbell_core::name::digest;
use taskbell_core::operation::{Operation, Precondition, task_revision};
use taskbell_core::rules::backfill::{BackfillPlan, Range};
use taskbell_core::say;
use taskbell_core::sentence::Sentence;

use super::confirm::{CONFIRMED, Confirmable, Confirmation};
use super::context::PageContext;
use super::forms::go_back;
use super::widgets::{app_url, form, hidden};
use crate::access::Role;
use crate::admin::{ApiError, AppHandle, Result, check_count, non_blank};
use crate::web::api::dto::{BackfillBody, TaskAction};

#[derive(Deserialize)]
pub struct TaskActionForm {
    action: TaskAction,
    #[serde(default, rename = "id")]
    ids: Vec<String>,
    /// The values that [`seen_field`] writes, one for each task on the page.
    #[serde(default)]
    seen: Vec<String>,
    round: Option<u32>,
    data: Option<String>,
    from: Option<String>,
    until: Option<String>,
    no_downstream: Option<String>,
    back: String,
}

/// A hidden field with a task's revision and round as the page shows them, so that [`submit`] can
/// reject an action on a task that has changed since.
pub fn seen_field(id: &str, revision: &str, round: Option<i64>) -> Markup {
    let round = round.map(|round| round.to_string()).unwrap_or_default();
    hidden(&[("seen", &format!("{revision} {round} {id}"))])
}

/// A form that acts on one task. It has no round, so it stays valid while the task's rounds go by.
pub fn task_form(
    cx: &PageContext,
    app: &AppHandle,
    situation: &Situation,
    content: Markup,
) -> Markup {
    let id = &situation.task.id;
    task_form_with(cx, app, id, seen_field(id, &revision_of(situation), None), content)
}

/// A form that acts on one task. `seen` is the task's [`seen_field`].
pub fn task_form_with(
    cx: &PageContext,
    app: &AppHandle,
    id: &str,
    seen: Markup,
    content: Markup,
) -> Markup {
    let fields = html! { (hidden(&[("id", id), (CONFIRMED, "")])) (seen) (content) };
    form(cx, &app_url(app, "/tasks"), fields)
}

pub fn revision_of(Situation { task, snapshot, .. }: &Situation) -> String {
    task_revision(task, snapshot.at.column_zone)
}

impl TaskActionForm {
    fn seen(&self, id: &str) -> Precondition {
        let read = |text: &String| match Vec::from_iter(text.splitn(3, ' '))[..] {
            [revision, round, seen_id] if seen_id == id => {
                // A rerun does not check the round. The list does not show a round's outcome, and a
                // rerun already rejects a round that has not failed.
                let round =
                    round.parse().ok().filter(|_| !matches!(self.action, TaskAction::Rerun));
                Some(Precondition { revision: Some(revision.to_owned()), round })
            }
            _ => None,
        };
        self.seen.iter().find_map(read).unwrap_or_default()
    }

    fn range(&self) -> Result<Range> {
        let ends = non_blank(&self.from).zip(non_blank(&self.until));
        let (from, until) =
            ends.ok_or(ApiError::Incomplete(say!("Give both ends of the range.")))?;
        Ok(Range { from: from.to_owned(), until: Some(until.to_owned()) })
    }

    fn prompt(&self) -> Option<Sentence> {
        let count = self.ids.len();
        let ids = self.ids.join(", ");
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

    /// Builds the operation for one task. A backfill is limited to the rounds that the prompt
    /// showed.
    fn operation(&self, task: String, plans: &HashMap<String, BackfillPlan>) -> Operation {
        let plan = plans.get(&task);
        let planned = plan.and_then(|plan| Some(Range::between(plan.first?, plan.last?)));
        let Range { from, until } = planned.or(self.range().ok()).unwrap_or_default();
        let limit = plan.map(|plan| plan.rounds);
        let backfill =
            BackfillBody { from, until, limit, no_downstream: self.no_downstream.is_some() };
        match self.action {
            TaskAction::Run => {
                Operation::RunNow { task, data: non_blank(&self.data).map(Into::into) }
            }
            TaskAction::Rerun => Operation::Rerun { task, round: self.round, from_start: false },
            action => action.operation(task, Some(&backfill)),
        }
    }
}

pub async fn submit(
    cx: PageContext,
    app: AppHandle,
    Confirmable(request, confirmation): Confirmable<TaskActionForm>,
) -> Result<Response> {
    let mut plans = HashMap::new();
    app.require(Role::needed_for(&request.operation(String::new(), &plans)))?;
    check_count("id", request.ids.len())?;
    if request.ids.is_empty() {
        return Err(ApiError::Incomplete(say!("Choose some tasks first.")));
    }
    let prompt = match request.action {
        TaskAction::Backfill => {
            plan_backfills(&cx, &app, &request, &confirmation, &mut plans).await?
        }
        TaskAction::Run => ask_about_steps(&cx, &app, &request, &confirmation).await?,
        _ => request.prompt().and_then(|prompt| confirmation.ask(&cx, &cx.say(&prompt), "yes")),
    };
    if let Some(prompt) = prompt {
        return Ok(prompt);
    }

    let operation_for = |id: String| (request.seen(&id), request.operation(id, &plans));
    let results = app.operate_on_each(request.ids.clone(), operation_for).await?;
    cx.notify(&notice(&cx, request.action, &results)?);
    let tasks = app_url(&app, "/tasks");
    let page_is_gone = matches!(request.action, TaskAction::Delete)
        && request.back.starts_with(&format!("{tasks}/"));
    Ok(go_back(&cx, if page_is_gone { &tasks } else { &request.back }).into_response())
}

/// Returns a prompt if any of the tasks would do the steps of its failed round again.
async fn ask_about_steps(
    cx: &PageContext,
    app: &AppHandle,
    request: &TaskActionForm,
    confirmation: &Confirmation,
) -> Result<Option<Response>> {
    let ids = app.failed_with_steps(&request.ids).await?.join(", ");
    if ids.is_empty() {
        return Ok(None);
    }
    let question = say!("These tasks have failed with steps: {ids}. Run them now?", ids = ids);
    let prompt = format!("{}\n{}", cx.say(&question), steps_warning(cx));
    Ok(confirmation.ask(cx, &prompt, &digest(&[&ids])))
}

pub fn steps_warning(cx: &PageContext) -> &'static str {
    cx.t(
        "Run now starts a failed task without its steps, so it does them again, even its step_once calls. A rerun keeps them.",
    )
}

/// Plans each task's backfill into `plans`. Returns the confirmation prompt, unless the user has
/// confirmed it or there are no rounds to run.
async fn plan_backfills(
    cx: &PageContext,
    app: &AppHandle,
    request: &TaskActionForm,
    confirmation: &Confirmation,
    plans: &mut HashMap<String, BackfillPlan>,
) -> Result<Option<Response>> {
    let range = request.range()?;
    let Some(token) = confirmation.token() else { return Ok(None) };
    // A range that ends today grows while the prompt is open, so the token records when it was
    // shown.
    let asked_at = token.split(' ').next().and_then(|time| time.parse().ok());
    let as_of = asked_at.unwrap_or_else(Timestamp::now);
    let mut lines = vec![cx.t("Run these rounds?").to_owned()];
    for id in &request.ids {
        let plan = app.plan_backfill(id, &range, Some(as_of)).await;
        let sentence = plan.as_ref().map_or_else(ApiError::sentence, BackfillPlan::sentence);
        lines.push(format!("{id}: {}", cx.say(&sentence)));
        match plan {
            Ok(plan) => {
                plans.insert(id.clone(), plan);
            }
            Err(outage @ ApiError::Unavailable(_)) => return Err(outage),
            Err(_) => {}
        }
    }
    let prompt = lines.join("\n");
    let has_rounds = plans.values().any(|plan| plan.rounds > 0);
    let token = format!("{as_of} {}", digest(&[&prompt]));
    Ok(confirmation.ask(cx, &prompt, &token).filter(|_| has_rounds))
}

/// Summarizes the results for the next page. If every task failed, returns the first error instead.
fn notice(
    cx: &PageContext,
    action: TaskAction,
    results: &[(String, Result<bool>)],
) -> Result<String> {
    if results.iter().all(|(_, result)| result.is_err())
        && let Some((_, Err(error))) = results.first()
    {
        return Err(error.clone());
    }
    let unchanged_tasks: Vec<_> =
        results.iter().filter(|(_, result)| !matches!(result, Ok(true))).collect();
    let done = cx.say(&success_message(action, results.len() - unchanged_tasks.len()));
    let Some((id, result)) =
        unchanged_tasks.iter().find(|(_, result)| result.is_err()).or(unchanged_tasks.first())
    else {
        return Ok(done);
    };
    let unchanged = |_: &bool| say!("nothing needed to change, or the change is already under way");
    Ok(cx.say(&say!(
        "{done} Left as they were: {count}, such as {task} ({cause}).",
        done = done,
        count = unchanged_tasks.len(),
        task = id,
        cause = cx.say(&result.as_ref().map_or_else(ApiError::sentence, unchanged))
    )))
}

fn success_message(action: TaskAction, count: usize) -> Sentence {
    match action {
        TaskAction::Pause => say!("Tasks paused: {count}.", count = count),
        TaskAction::Resume => say!("Tasks resumed: {count}.", count = count),
        TaskAction::Run => say!("Tasks asked to run now: {count}.", count = count),
        TaskAction::Retry => say!("Tasks asked to retry now: {count}.", count = count),
        TaskAction::Cancel => say!("Rounds cancelled: {count}.", count = count),
        TaskAction::Rerun => say!("Reruns asked for: {count}.", count = count),
        TaskAction::Backfill => say!("Backfills asked for: {count}.", count = count),
        TaskAction::Delete => say!("Tasks deleted: {count}.", count = count),
    }
}
