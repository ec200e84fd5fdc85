//! Searching tasks, and acting on many.

use maud::{Markup, html};
use taskbell_core::task::State;
use taskbell_core::word::Word;

use super::layout;
use super::question::CONFIRMED;
use super::task_actions::as_seen;
use super::viewer::Viewer;
use super::widgets::{
    app_url, asking_button, button, choice_field, field, form, hidden, nothing, numeric, pager,
    query_url, table, task_link, text_field, type_link,
};
use crate::admin::roles::Role;
use crate::admin::{AppDesk, Result, TaskQuery, filled};
use crate::web::api::dto::TaskSummary;
use crate::web::http::extract::Query;

pub async fn page(v: Viewer, app: AppDesk, Query(query): Query<TaskQuery>) -> Result<Markup> {
    let page = app.tasks(&query).await?;
    let snapshot = app.snapshot_for(&page.items).await?;
    let tasks: Vec<_> = page.items.iter().map(|row| TaskSummary::of(row, &snapshot)).collect();
    let from = |cursor| query_url(&app, "/tasks", TaskQuery { cursor, ..query.clone() });
    let (first, next) =
        (query.cursor.as_ref().map(|_| from(None)), page.next.map(|next| from(Some(next))));
    let content = html! {
        header.title {
            h1 { (v.t("Tasks")) }
            @if app.may(Role::Operator) { a.button.primary href=(app_url(&app, "/new-task")) { (v.t("New task")) } }
        }
        (filters(&v, &query))
        section.card {
            @if !tasks.is_empty() {
                (form(&v, &app_url(&app, "/tasks"), html! { (bulk_bar(&v, &app)) (list(&v, &app, &tasks)) }))
            } @else if next.is_some() {
                (nothing(v.t("None so far. The next page searches on.")))
            } @else if v.address.contains('?') {
                (nothing(v.t("No task matches.")))
            } @else {
                (nothing(v.t("No tasks yet. Create one here, or insert a row into the Task table.")))
            }
        }
        (pager(&v, first, next))
    };
    Ok(layout::app_page(&v, &app, "/tasks", v.t("Tasks"), content))
}

fn filters(v: &Viewer, query: &TaskQuery) -> Markup {
    let any = ("", v.t("Any"));
    let states = State::ALL.iter().map(|state| (state.as_str(), v.state(*state).1));
    let kinds = [any, ("true", v.t("Recurring")), ("false", v.t("One-shot"))];
    let kind = query.recurring.map(|it| it.to_string());
    html! {
        form.filters role="search" {
            (field(v.t("Id contains"), html! {
                input type="search" name="search" value=[&query.search] aria-keyshortcuts="/" autocapitalize="off";
            }))
            (text_field(v.t("Type"), "type", &query.task_type))
            (choice_field(v.t("State"), "state", filled(&query.state), [any].into_iter().chain(states)))
            (choice_field(v.t("Kind"), "recurring", kind.as_deref(), kinds))
            (text_field(v.t("Mutex"), "mutex", &query.mutex))
            (text_field(v.t("Canary version"), "canary", &query.canary))
            button { (v.t("Search")) }
        }
    }
}

fn bulk_bar(v: &Viewer, app: &AppDesk) -> Markup {
    html! {
        @if app.may(Role::Operator) {
            div.bulk {
                // Enter in a box presses a form's first button, and none of these is a safe guess.
                button hidden disabled {}
                (hidden(&[(CONFIRMED, "")]))
                label.check { input type="checkbox" data-all; (v.t("All")) " " output {} }
                (button("pause", v.t("Pause")))
                (button("resume", v.t("Resume")))
                (button("run", v.t("Run now")))
                (button("rerun", v.t("Rerun")))
                details.menu { summary.button { (v.t("Backfill")) } div.stack { (backfill_fields(v)) } }
                (asking_button("cancel", v.t("Cancel round")))
                @if app.may(Role::Admin) {
                    (asking_button("delete", v.t("Delete")))
                }
            }
        }
    }
}

pub fn backfill_fields(v: &Viewer) -> Markup {
    html! {
        (field(v.t("From"), html! { input name="from" placeholder="2030-01-01"; }))
        (field(v.t("Until"), html! { input name="until" placeholder="2030-01-31 09:00"; }))
        small { (v.t("In the task's zone. A date is that whole day.")) }
        label.check { input type="checkbox" name="no_downstream"; (v.t("Leave out the tasks that run after it")) }
        (asking_button("backfill", v.t("Run each slot")))
    }
}

fn list(v: &Viewer, app: &AppDesk, tasks: &[TaskSummary]) -> Markup {
    let headings = [
        v.t("Task"),
        v.t("State"),
        v.t("Type"),
        v.t("Schedule"),
        v.t("Next time"),
        &numeric(v.t("Rounds")),
    ];
    let rows = html! {
        @for task in tasks {
            tr {
                td { div.chosen {
                    @if app.may(Role::Operator) {
                        input type="checkbox" name="id" value=(task.id) aria-label=(task.id);
                        (as_seen(&task.id, &task.revision, Some(task.round)))
                    }
                    div {
                        (task_link(&app.name, &task.id))
                        @if let Some(description) = &task.description { small.clipped { (description) } }
                    }
                } }
                td { (v.state_badge(task.state)) }
                td.name {
                    (type_link(app, &task.task_type))
                    @if let Some(version) = &task.canary { small { (v.t("Canary version")) " " (version) } }
                }
                td { (schedule(v, task)) }
                td { (v.time(task.next_time)) }
                td.number { (task.round) }
            }
        }
    };
    table(&headings, rows)
}

pub fn schedule(v: &Viewer, task: &TaskSummary) -> Markup {
    html! {
        @if let Some(cron) = &task.cron {
            code.clipped { (cron) }
            small { (task.time_zone.as_deref().unwrap_or("GMT")) }
        } @else if !task.after.is_empty() {
            span.quiet { (v.t("After other tasks")) }
        } @else {
            span.quiet { (v.t("One-shot")) }
        }
    }
}
