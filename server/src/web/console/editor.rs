//! Creating and editing a task.

use axum::response::Redirect;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_backends::store::admin::{Defined, Expect};
use taskbell_core::schedule::cron::weekday_note;
use taskbell_core::schedule::zone;
use taskbell_core::task::definition::Definition;

use super::guard::Form;
use super::layout;
use super::viewer::Viewer;
use super::widgets::{app_url, choice_field, field, form, hidden, text_field};
use crate::admin::roles::Role;
use crate::admin::{AppDesk, FireTimesQuery, Result, filled};
use crate::web::http::extract::{Query, TaskId};
use crate::web::paths::task_url;

#[derive(Deserialize)]
pub struct Draft {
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
}

impl Draft {
    fn definition(self) -> Result<Definition> {
        let at = AppDesk::time_in_zone(&self.at, &self.time_zone)?;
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
        })
    }
}

pub async fn new_page(v: Viewer, app: AppDesk) -> Result<Markup> {
    let blank = Definition { time_zone: Some(v.zone_name.clone()), ..Definition::new("") };
    page(&v, &app, None, &blank).await
}

pub async fn edit_page(v: Viewer, app: AppDesk, TaskId(id): TaskId) -> Result<Markup> {
    page(&v, &app, Some(&id), &app.definition(&id).await?).await
}

pub async fn create(v: Viewer, app: AppDesk, Form(draft): Form<Draft>) -> Result<Redirect> {
    let id = draft.id.clone().filter(|_| filled(&draft.id).is_some());
    let id = app.create(id, &draft.definition()?).await?;
    v.notify(v.t("Saved."));
    Ok(Redirect::to(&task_url(&app.name, &id, "")))
}

pub async fn edit(
    v: Viewer,
    app: AppDesk,
    TaskId(id): TaskId,
    Form(draft): Form<Draft>,
) -> Result<Redirect> {
    let expect = Expect::Revision(draft.revision.clone());
    let defined = app.define(&id, &draft.definition()?, expect).await?;
    v.notify_saved(defined != Defined::Unchanged);
    Ok(Redirect::to(&task_url(&app.name, &id, "")))
}

/// A part of the editor, which the script asks for as the schedule is typed.
pub async fn fire_times(v: Viewer, app: AppDesk, Query(query): Query<FireTimesQuery>) -> Markup {
    let zone = zone_of(&query.time_zone);
    html! {
        (cron_note(&v, &query.cron))
        @match app.fire_times(query).await {
            Err(refusal) => p.bad { (v.say(&refusal.sentence())) },
            Ok(times) if times.is_empty() => p.quiet { (v.t("It has no times ahead.")) },
            Ok(times) => ol {
                @for at in times {
                    @let there = zone.to_datetime(at);
                    li {
                        time datetime=(at) { (there.strftime("%Y-%m-%d %H:%M:%S")) }
                        " " span.quiet { (v.weekday(there.weekday())) }
                        @if zone.to_offset(at) != v.zone.to_offset(at) { small { (v.time(at)) " " (v.zone_name) } }
                    }
                }
            },
        }
    }
}

pub fn cron_note(v: &Viewer, cron: &Option<String>) -> Markup {
    html! { @if let Some(note) = cron.as_deref().and_then(weekday_note) { small { (v.say(&note)) } } }
}

/// An invalid task's zone may be what is wrong with it.
fn zone_of(name: &Option<String>) -> TimeZone {
    zone::parse(filled(name).unwrap_or_default()).unwrap_or(TimeZone::UTC)
}

async fn page(v: &Viewer, app: &AppDesk, id: Option<&str>, task: &Definition) -> Result<Markup> {
    app.require(Role::Operator)?;
    let workers = app.snapshot().await?.workers;
    let types: std::collections::BTreeSet<_> =
        workers.iter().flat_map(|it| &it.registration.types).collect();
    // With its offset, since a wall-clock time can come twice, and the zone may be edited.
    let at = task
        .at
        .map(|at| at.display_with_offset(zone_of(&task.time_zone).to_offset(at)).to_string());
    let (title, action, back) = match id {
        Some(id) => {
            (v.t("Edit task"), task_url(&app.name, id, "/edit"), task_url(&app.name, id, ""))
        }
        None => (v.t("New task"), app_url(app, "/new-task"), app_url(app, "/tasks")),
    };
    let priorities =
        [("4", v.t("4, first")), ("3", "3"), ("2", "2"), ("1", "1"), ("0", v.t("0, last"))];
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
                (field(v.t("Task id"), html! {
                    input name="id" value=[id] disabled[id.is_some()] autofocus[id.is_none()] autocomplete="off"
                        placeholder=(v.t("Made up if left blank"));
                }))
                (field(v.t("Type"), html! { input name="type" value=(task.task_type) list="types" required autocomplete="off"; }))
            }
            datalist #types { @for each in types { option value=(each) {} } }
            div.pair {
                div.stack {
                    (field(v.t("Cron, or blank to run once"), html! {
                        input.code name="cron" value=[&task.cron] autocomplete="off" spellcheck="false"
                            placeholder="0 0 3 * * ?    30 9 * * 1-5    @every 90s";
                    }))
                    (text_field(v.t("Time zone"), "time_zone", &task.time_zone))
                    (field(v.t("Run at, or not before"), html! { input name="at" value=[at] placeholder="2030-01-31 09:00" autocomplete="off"; }))
                }
                div.field {
                    span { (v.t("Next five times")) }
                    div #fire-times aria-live="polite" data-source=(app_url(app, "/fire-times")) { (cron_note(v, &task.cron)) }
                }
            }
            (json(v.t("Data, as JSON"), "data", &task.data, 5, "{}"))
            (json(v.t("Options, as JSON"), "options", &task.options, 3, r#"{"max_attempts": 5, "timeout": "10m", "shards": 4}"#))
            div.filters {
                (text_field(v.t("Mutex"), "mutex", &task.mutex))
                (text_field(v.t("Canary version"), "canary", &task.canary))
                (choice_field(v.t("Priority"), "priority", Some(&task.priority.to_string()), priorities))
            }
            (json(v.t("Context, as JSON"), "context", &task.context, 2, "{}"))
            div.buttons { button.primary { (v.t("Save")) } a.button href=(back) { (v.t("Back")) } }
        }
    };
    let content = html! { header.title { h1 { (title) } } (form(v, &action, fields)) };
    Ok(layout::app_page(v, app, "/tasks", title, content))
}
