//! Actions on all the tasks that match a search: the form that starts one, and their progress.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_backends::store::admin::{Bulk, Total};
use taskbell_core::admin::bulk::BulkState;
use taskbell_core::say;

use super::confirm::{CONFIRMED, Confirmable};
use super::context::PageContext;
use super::forms::{Form, go_back};
use super::task_actions::steps_warning;
use super::widgets::{
    Tone, app_url, badge, choice_field, count, empty_message, field, form, hidden, query_url,
    table, task_link,
};
use super::{layout, lists};
use crate::access::Role;
use crate::admin::{ApiError, AppHandle, Result, TaskQuery, non_blank};
use crate::web::api::dto::{BackfillBody, BulkActionBody, TaskAction, given_fields};
use crate::web::http::extract::{Query, from_form};

/// A count may grow by this share while its prompt is open, because tasks come and go.
const COUNT_TOLERANCE: f64 = 0.05;

#[derive(Deserialize)]
pub struct StartForm {
    action: TaskAction,
    /// The search's query string.
    filter: String,
    rate: Option<String>,
    from: Option<String>,
    until: Option<String>,
}

#[derive(Deserialize)]
pub struct StopForm {
    id: String,
    back: String,
}

#[derive(Deserialize)]
pub struct BulkQuery {
    id: Option<String>,
}

pub fn url(app: &AppHandle, id: u64) -> String {
    query_url(app, "/bulk-actions", [("id", id)])
}

pub fn title(cx: &PageContext, id: u64) -> String {
    cx.say(&say!("Bulk action {id}", id = id))
}

pub fn start_form(cx: &PageContext, app: &AppHandle, query: &TaskQuery, total: Total) -> Markup {
    use TaskAction::*;
    let mut filter = given_fields(&TaskQuery { cursor: None, limit: None, ..query.clone() });
    filter.retain(|_, value| !value.trim().is_empty());
    let actions = [Rerun, Retry, Pause, Resume, Run, Cancel, Backfill, Delete].into_iter();
    let actions = actions
        .filter(|action| app.has_role(Role::needed_for(&action.operation(String::new(), None))));
    let actions = Vec::from_iter(actions.map(|action| (action.word(), cx.task_action(action))));
    let fields = html! {
        (hidden(&[("filter", &serde_html_form::to_string(filter).unwrap_or_default()), (CONFIRMED, "")]))
        div.filters {
            (choice_field(cx.t("Action"), "action", None, actions.iter().map(|(word, label)| (word.as_str(), label.as_str()))))
            (field(cx.t("At most, such as 100/s"), html! { input name="rate" placeholder=(cx.t("As fast as the workers allow")); }))
            div.backfill.filters {
                (field(cx.t("Backfill from"), html! { input name="from" placeholder="2030-01-01"; }))
                (field(cx.t("Backfill until"), html! { input name="until" placeholder="2030-01-31"; }))
            }
            button.primary { (cx.t("Count and start")) }
        }
    };
    html! {
        details #matching .card.fold {
            summary { (cx.t("Act on all that match")) " · " span.quiet { (lists::total(cx, total)) } }
            (form(cx, &app_url(app, "/bulk-actions"), fields))
        }
    }
}

pub async fn start(
    cx: PageContext,
    app: AppHandle,
    Confirmable(form, confirmation): Confirmable<StartForm>,
) -> Result<Response> {
    let until = non_blank(&form.until).map(Into::into);
    let range = non_blank(&form.from).map(|from| BackfillBody {
        from: from.into(),
        until,
        ..BackfillBody::default()
    });
    if form.action == TaskAction::Backfill && range.is_none() {
        return Err(ApiError::invalid("from", "is blank"));
    }
    let rate = non_blank(&form.rate).map(Into::into);
    let body = BulkActionBody {
        action: form.action,
        filter: from_form(form.filter.as_bytes())?,
        rate,
        range,
        from_start: false,
    };
    let request = body.request()?;
    let tasks = app.plan_bulk(&request).await?;
    if tasks == 0 {
        return Err(ApiError::Incomplete(say!("No task matches.")));
    }
    let confirmed = confirmation.token().and_then(|token| token.parse::<f64>().ok());
    if confirmed.is_none_or(|shown| tasks as f64 > shown * (1.0 + COUNT_TOLERANCE)) {
        let prompt = say!(
            "{action}: all {count} tasks that match? {filter}",
            action = cx.task_action(form.action),
            count = count(tasks),
            filter = filter_text(&request.filter)
        );
        let mut prompt = cx.say(&prompt);
        if form.action == TaskAction::Run {
            prompt = format!("{prompt}\n{}", steps_warning(&cx));
        }
        if let Some(response) = confirmation.ask(&cx, &prompt, &tasks.to_string()) {
            return Ok(response);
        }
    }
    Ok(Redirect::to(&url(&app, app.start_bulk(&request, tasks).await?.id)).into_response())
}

pub async fn stop(cx: PageContext, app: AppHandle, Form(form): Form<StopForm>) -> Result<Redirect> {
    cx.notify(if app.stop_bulk(&form.id).await? {
        cx.t("Stopped.")
    } else {
        cx.t("It had already ended.")
    });
    Ok(go_back(&cx, &form.back))
}

/// Lists the latest actions, or shows one with the tasks that it could not change.
pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<BulkQuery>,
) -> Result<Markup> {
    let (bulks, refusals) = match &query.id {
        Some(id) => {
            let bulk = app.bulk(id).await?;
            let refusals = app.bulk_refusals(&bulk).await?;
            (vec![bulk], refusals)
        }
        None => (app.bulks().await?, Vec::new()),
    };
    let rows = html! {
        @for (id, cause) in &refusals { tr { td.name { (task_link(&app, id)) } td.details { (cx.language.cause(cause)) } } }
    };
    let content = html! {
        header.title {
            h1 { (cx.t("Bulk actions")) }
            @if query.id.is_some() { a href=(app_url(&app, "/bulk-actions")) { (cx.t("All bulk actions")) } }
        }
        div #bulks .stack data-live="1" {
            section.card {
                @if bulks.is_empty() { (empty_message(cx.t("None yet. Search for tasks, and then choose “Act on all that match”."))) }
                @for bulk in &bulks { (progress(&cx, &app, bulk)) }
            }
            @if !refusals.is_empty() {
                section.card { header { h2 { (cx.t("The first tasks that were refused")) } } (table(&[cx.t("Task"), cx.t("Cause")], rows)) }
            }
        }
    };
    Ok(layout::app_page(&cx, &app, "/tasks", cx.t("Bulk actions"), content))
}

fn progress(cx: &PageContext, app: &AppHandle, bulk: &Bulk) -> Markup {
    let request = bulk.request();
    let state = match bulk.state {
        BulkState::Listing | BulkState::Running => badge(Tone::Busy, cx.t("In progress")),
        BulkState::Done => {
            badge(if bulk.refused > 0 { Tone::Warn } else { Tone::Good }, cx.t("Done"))
        }
        BulkState::Stopped => badge(Tone::Warn, cx.t("Stopped")),
    };
    let counts = say!(
        "{changed} changed, {unchanged} unchanged, {refused} refused",
        changed = count(bulk.changed),
        unchanged = count(bulk.unchanged),
        refused = count(bulk.refused)
    );
    html! {
        div.run #{ "bulk-" (bulk.id) } {
            p {
                a.id href=(url(app, bulk.id)) { (title(cx, bulk.id)) }
                strong { (cx.task_action(TaskAction::of(&request.operation))) }
                (state)
                span.progress { progress value=(bulk.finished()) max=(bulk.total.max(1)) {} (count(bulk.finished())) " / " (count(bulk.total)) }
            }
            div.title {
                div {
                    p { (cx.say(&counts)) }
                    small { code { (filter_text(&request.filter)) } @if let Some(rate) = &request.rate { " · " (rate) } }
                    small {
                        (bulk.actor) " · " (cx.time(bulk.created_at))
                        @if let Some(at) = bulk.ended_at { " → " (cx.time(at)) }
                        @if let Some(actor) = &bulk.stopped_by { " · " (cx.say(&say!("stopped by {actor}", actor = actor))) }
                    }
                }
                @if !bulk.state.has_ended() && app.has_role(Role::Operator) {
                    (form(cx, &app_url(app, "/bulk-actions/stop"), html! { (hidden(&[("id", &bulk.id.to_string())])) button { (cx.t("Stop")) } }))
                }
            }
        }
    }
}

fn filter_text(filter: &impl serde::Serialize) -> String {
    Vec::from_iter(given_fields(filter).iter().map(|(name, value)| format!("{name}={value}")))
        .join(" ")
}
