//! The form that creates or edits a task.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;
use taskbell_backends::store::admin::{Defined, Expect};
use taskbell_core::say;
use taskbell_core::schedule::cron::weekday_note;
use taskbell_core::task::definition::Definition;
use taskbell_core::time::zone;

use super::context::PageContext;
use super::forms::Form;
use super::layout;
use super::widgets::{app_url, choice_field, field, form, hidden, task_url, text_field};
use crate::access::Role;
use crate::admin::{ApiError, AppHandle, FireTimesQuery, Result, non_blank};
use crate::web::http::extract::{Query, TaskId};

#[derive(Deserialize)]
pub struct EditorForm {
    id: Option<String>,
    #[serde(default)]
    revision: String,
    #[serde(rename = "type")]
    task_type: String,
    cron: Option<String>,
    time_zone: Option<String>,
    at: Option<String>,
    data: Option<String>,
    context: Option<String>,
    options: Option<String>,
    mutex: Option<String>,
    canary: Option<String>,
    priority: i64,
    group: Option<String>,
}

impl EditorForm {
    fn definition(self) -> Result<Definition> {
        let at = AppHandle::parse_time_in_zone(&self.at, &self.time_zone)?;
        let Self {
            task_type,
            cron,
            time_zone,
            data,
            context,
            options,
            mutex,
            canary,
            priority,
            group,
            ..
        } = self;
        Ok(Definition {
            task_type,
            cron,
            time_zone,
            at,
            data,
            context,
            options,
            mutex,
            canary,
            priority,
            group,
        })
    }
}

pub async fn new_page(cx: PageContext, app: AppHandle) -> Result<Markup> {
    let blank = Definition { time_zone: Some(cx.zone_name.clone()), ..Definition::new("") };
    page(&cx, &app, None, &blank).await
}

pub async fn edit_page(cx: PageContext, app: AppHandle, TaskId(id): TaskId) -> Result<Markup> {
    page(&cx, &app, Some(&id), &app.definition(&id).await?).await
}

pub async fn create(
    cx: PageContext,
    app: AppHandle,
    Form(form): Form<EditorForm>,
) -> Result<Redirect> {
    let id = form.id.clone().filter(|_| non_blank(&form.id).is_some());
    let id = app.create(id, &form.definition()?).await?;
    cx.notify(cx.t("Saved."));
    Ok(Redirect::to(&task_url(&app, &id, "")))
}

pub async fn edit(
    cx: PageContext,
    app: AppHandle,
    TaskId(id): TaskId,
    Form(form): Form<EditorForm>,
) -> Result<Response> {
    let expect = Expect::Revision(form.revision.clone());
    let wanted = form.definition()?;
    let defined = match app.define(&id, &wanted, expect).await {
        Err(ApiError::EditConflict) if cx.is_script => {
            return conflict(&cx, &app, &id, &wanted).await;
        }
        defined => defined?,
    };
    cx.notify_saved(defined != Defined::Unchanged);
    Ok(Redirect::to(&task_url(&app, &id, "")).into_response())
}

/// Says how the task now differs from the form. With the revision in the header, the script offers
/// to save the form anyway.
async fn conflict(
    cx: &PageContext,
    app: &AppHandle,
    id: &str,
    wanted: &Definition,
) -> Result<Response> {
    let stored = app.definition(id).await?;
    let differences = wanted.describe(&wanted.changes_from(&stored), &stored);
    let line = |(field, values): (&String, &Value)| {
        say!(
            "{field}: now {stored}, yours {yours}",
            field = field,
            stored = values["from"],
            yours = values["to"]
        )
    };
    let lines = [say!("Someone has changed this task since you opened it.")].into_iter();
    let lines = lines.chain(differences.as_object().into_iter().flatten().map(line));
    let text = Vec::from_iter(lines.map(|line| cx.say(&line))).join("\n");
    Ok((StatusCode::CONFLICT, [("taskbell-revision", stored.revision())], text).into_response())
}

/// The preview of fire times, which the script fetches as the user types a schedule.
pub async fn fire_times(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<FireTimesQuery>,
) -> Markup {
    let zone = zone_of(&query.time_zone);
    html! {
        (cron_note(&cx, &query.cron))
        @match app.fire_times(query).await {
            Err(error) => p.bad { (cx.say(&error.sentence())) },
            Ok(times) if times.is_empty() => p.quiet { (cx.t("It has no upcoming fire times.")) },
            Ok(times) => ol {
                @for at in times {
                    @let local = zone.to_datetime(at);
                    li {
                        time datetime=(at) { (local.strftime("%Y-%m-%d %H:%M:%S")) }
                        " " span.quiet { (cx.weekday(local.weekday())) }
                        @if zone.to_offset(at) != cx.zone.to_offset(at) { small { (cx.time(at)) " " (cx.zone_name) } }
                    }
                }
            },
        }
    }
}

pub fn cron_note(cx: &PageContext, cron: &Option<String>) -> Markup {
    html! { @if let Some(note) = cron.as_deref().and_then(weekday_note) { small { (cx.say(&note)) } } }
}

/// Falls back to UTC, because an invalid task may have an invalid time zone.
fn zone_of(name: &Option<String>) -> TimeZone {
    zone::parse(non_blank(name).unwrap_or_default()).unwrap_or(TimeZone::UTC)
}

async fn page(
    cx: &PageContext,
    app: &AppHandle,
    id: Option<&str>,
    task: &Definition,
) -> Result<Markup> {
    app.require(Role::Operator)?;
    let workers = app.snapshot().await?.workers;
    let types: BTreeSet<_> = workers.iter().flat_map(|worker| &worker.registration.types).collect();
    // Show the offset, because a local time can occur twice, and because the user may edit the
    // zone.
    let at = task
        .at
        .map(|at| at.display_with_offset(zone_of(&task.time_zone).to_offset(at)).to_string());
    let (title, action, back) = match id {
        Some(id) => (cx.t("Edit task"), task_url(app, id, "/edit"), task_url(app, id, "")),
        None => (cx.t("New task"), app_url(app, "/new-task"), app_url(app, "/tasks")),
    };
    let priorities =
        [("4", cx.t("4, first")), ("3", "3"), ("2", "2"), ("1", "1"), ("0", cx.t("0, last"))];
    let json = |label, name: &str, text: &Option<String>, rows: u8, example: &str| {
        let text = text.as_deref().unwrap_or("");
        field(
            label,
            html! { textarea name=(name) rows=(rows) placeholder=(example) spellcheck="false" { (text) } },
        )
    };
    let fields = html! {
        (hidden(&[("revision", &task.revision()), ("task", id.unwrap_or(""))]))
        div.card.padded.stack.editor {
            div.pair {
                (field(cx.t("Task id"), html! {
                    input name="id" value=[id] disabled[id.is_some()] autofocus[id.is_none()] autocomplete="off"
                        placeholder=(cx.t("Generated if left blank"));
                }))
                (field(cx.t("Type"), html! { input name="type" value=(task.task_type) list="types" required autocomplete="off"; }))
            }
            datalist #types { @for task_type in types { option value=(task_type) {} } }
            div.pair {
                div.stack {
                    (field(cx.t("Cron, or blank to run once"), html! {
                        input.code name="cron" value=[&task.cron] autocomplete="off" spellcheck="false"
                            placeholder="0 0 3 * * ?    30 9 * * 1-5    @every 90s";
                    }))
                    (text_field(cx.t("Time zone"), "time_zone", &task.time_zone))
                    (field(cx.t("Run at, or not before"), html! { input name="at" value=[at] placeholder="2030-01-31 09:00" autocomplete="off"; }))
                }
                div.field {
                    span { (cx.t("Next five times")) }
                    div #fire-times aria-live="polite" data-source=(app_url(app, "/fire-times")) { (cron_note(cx, &task.cron)) }
                }
            }
            (json(cx.t("Data, as JSON"), "data", &task.data, 5, "{}"))
            (json(cx.t("Options, as JSON"), "options", &task.options, 3, r#"{"max_attempts": 5, "timeout": "10m", "shards": 4}"#))
            div.filters {
                (text_field(cx.t("Group"), "group", &task.group))
                (text_field(cx.t("Mutex"), "mutex", &task.mutex))
                (text_field(cx.t("Canary version"), "canary", &task.canary))
                (choice_field(cx.t("Priority"), "priority", Some(&task.priority.to_string()), priorities))
            }
            (json(cx.t("Context, as JSON"), "context", &task.context, 2, "{}"))
            div.buttons { button.primary { (cx.t("Save")) } a.button href=(back) { (cx.t("Back")) } }
        }
    };
    let content = html! { header.title { h1 { (title) } } (form(cx, &action, fields)) };
    Ok(layout::app_page(cx, app, "/tasks", title, content))
}
