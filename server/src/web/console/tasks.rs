//! The task list, with its search filters and bulk actions.

use axum::response::IntoResponse;
use maud::{Markup, html};
use taskbell_backends::store::admin::StateFilter;
use taskbell_core::word::Word;

use super::confirm::CONFIRMED;
use super::context::PageContext;
use super::lists::{or_bad_filter, pager};
use super::task_actions::seen_field;
use super::widgets::{
    app_url, button, choice_field, empty_message, field, form, hidden, numeric, query_url,
    server_confirm_button, table, task_link, text_field, time_field, type_link,
};
use super::{bulk, layout};
use crate::access::Role;
use crate::admin::{AppHandle, Result, TaskQuery, non_blank};
use crate::web::api::dto::TaskSummary;
use crate::web::http::extract::Query;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<TaskQuery>,
) -> Result<impl IntoResponse> {
    let in_zone = TaskQuery { time_zone: Some(cx.zone_name.clone()), ..query.clone() };
    let found = async {
        let page = app.tasks(&in_zone).await?;
        Ok((app.snapshot_for(&page.items).await?, page))
    };
    let (status, results) = or_bad_filter(&cx, found.await, |(snapshot, page)| {
        let tasks: Vec<_> = page.items.iter().map(|row| TaskSummary::of(row, &snapshot)).collect();
        html! {
            section.card {
                @if !tasks.is_empty() {
                    (form(&cx, &app_url(&app, "/tasks"), html! { (bulk_bar(&cx, &app)) (list(&cx, &app, &tasks)) }))
                } @else if cx.address.contains('?') {
                    (empty_message(cx.t("No task matches.")))
                } @else {
                    (empty_message(cx.t("No tasks yet. Create one here, or insert a row into the Task table.")))
                }
            }
            (pager(&cx, &page, |cursor| query_url(&app, "/tasks", TaskQuery { cursor, ..query.clone() })))
            // It is last in the source and first on the screen, so that Tab reaches the list first.
            @if page.total.count > 0 && app.has_role(Role::Operator) { (bulk::start_form(&cx, &app, &in_zone, page.total)) }
        }
    })?;
    let content = html! {
        header.title {
            h1 { (cx.t("Tasks")) }
            div.buttons {
                @if app.has_role(Role::Operator) { a.button.primary href=(app_url(&app, "/new-task")) { (cx.t("New task")) } }
                a.button href=(app_url(&app, "/bulk-actions")) { (cx.t("Bulk actions")) }
            }
        }
        (filters(&cx, &query))
        div.stack { (results) }
    };
    Ok((status, layout::app_page(&cx, &app, "/tasks", cx.t("Tasks"), content)))
}

fn filters(cx: &PageContext, query: &TaskQuery) -> Markup {
    let any = ("", cx.t("Any"));
    let states = StateFilter::ALL.iter().map(|state| (state.as_str(), cx.state_filter(*state)));
    let kinds = [any, ("true", cx.t("Recurring")), ("false", cx.t("One-shot"))];
    let kind = query.recurring.map(|recurring| recurring.to_string());
    html! {
        form.filters.many role="search" {
            (field(cx.t("Id or description"), html! {
                input type="search" name="search" value=[&query.search] aria-keyshortcuts="/" autocapitalize="off";
            }))
            (text_field(cx.t("Type"), "type", &query.task_type))
            (choice_field(cx.t("State"), "state", non_blank(&query.state), [any].into_iter().chain(states)))
            (choice_field(cx.t("Kind"), "recurring", kind.as_deref(), kinds))
            (time_field(cx, cx.t("Failed since"), "since", &query.since))
            (text_field(cx.t("Group"), "group", &query.group))
            (text_field(cx.t("Mutex"), "mutex", &query.mutex))
            (text_field(cx.t("Canary version"), "canary", &query.canary))
            button { (cx.t("Search")) }
        }
    }
}

fn bulk_bar(cx: &PageContext, app: &AppHandle) -> Markup {
    html! {
        @if app.has_role(Role::Operator) {
            div.bulk {
                // Pressing Enter in a field triggers the form's first button. None of the actions
                // is a safe default, so the first button does nothing.
                button hidden disabled {}
                (hidden(&[(CONFIRMED, "")]))
                label.check { input type="checkbox" data-all; (cx.t("All")) " " output {} }
                (button("pause", cx.t("Pause")))
                (button("resume", cx.t("Resume")))
                (button("run", cx.t("Run now")))
                (button("retry", cx.t("Retry now")))
                (button("rerun", cx.t("Rerun")))
                details.menu { summary.button { (cx.t("Backfill")) } div.stack { (backfill_fields(cx)) } }
                (server_confirm_button("cancel", cx.t("Cancel round")))
                @if app.has_role(Role::Admin) {
                    (server_confirm_button("delete", cx.t("Delete")))
                }
            }
        }
    }
}

pub fn backfill_fields(cx: &PageContext) -> Markup {
    html! {
        (field(cx.t("From"), html! { input name="from" placeholder="2030-01-01"; }))
        (field(cx.t("Until"), html! { input name="until" placeholder="2030-01-31 09:00"; }))
        small { (cx.t("In the task's zone. A date is that whole day.")) }
        label.check { input type="checkbox" name="no_downstream"; (cx.t("Leave out the tasks that run after it")) }
        (server_confirm_button("backfill", cx.t("Start the backfill")))
    }
}

fn list(cx: &PageContext, app: &AppHandle, tasks: &[TaskSummary]) -> Markup {
    let headings = [
        cx.t("Task"),
        cx.t("State"),
        cx.t("Type"),
        cx.t("Schedule"),
        cx.t("Next time"),
        &numeric(cx.t("Rounds")),
    ];
    let rows = html! {
        @for task in tasks {
            tr {
                td { div.chosen {
                    @if app.has_role(Role::Operator) {
                        input type="checkbox" name="id" value=(task.id) aria-label=(task.id);
                        (seen_field(&task.id, &task.revision, Some(task.round)))
                    }
                    div {
                        (task_link(app, &task.id))
                        @if let Some(description) = &task.description { small.clipped { (description) } }
                    }
                } }
                td { (cx.state_badge(task.state)) @if task.last_round_failed { small.bad.tight { (cx.t("Last round failed")) } } }
                td.name {
                    (type_link(app, &task.task_type))
                    @if let Some(version) = &task.canary { small { (cx.t("Canary version")) " " (version) } }
                }
                td { (schedule(cx, task)) }
                td data-label=(cx.t("Next time")) { (cx.time(task.next_time)) }
                td.number data-label=(cx.t("Rounds")) { (task.round) }
            }
        }
    };
    table(&headings, rows)
}

pub fn schedule(cx: &PageContext, task: &TaskSummary) -> Markup {
    html! {
        @if let Some(cron) = &task.cron {
            code.clipped { (cron) }
            small { (task.time_zone.as_deref().unwrap_or("GMT")) }
        } @else if !task.after.is_empty() {
            span.quiet { (cx.t("After other tasks")) }
        } @else {
            span.quiet { (cx.t("One-shot")) }
        }
    }
}
