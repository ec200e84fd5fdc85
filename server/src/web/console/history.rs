//! The history page: every attempt, newest first.

use std::time::Duration;

use axum::response::IntoResponse;
use maud::{Markup, html};
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::word::Word;
use taskbell_core::{say, time};

use super::context::PageContext;
use super::layout;
use super::links::log_url;
use super::lists::{or_bad_filter, pager};
use super::widgets::{
    Tone, badge, choice_field, empty_message, format_duration, hidden, numeric, query_url, table,
    task_link, text_field, time_field, type_link,
};
use crate::admin::{AppHandle, HistoryQuery, Result, non_blank};
use crate::web::http::extract::Query;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<HistoryQuery>,
) -> Result<impl IntoResponse> {
    let found =
        app.history(&HistoryQuery { time_zone: Some(cx.zone_name.clone()), ..query.clone() }).await;
    let (status, list) = or_bad_filter(&cx, found, |page| {
        html! {
            section.card {
                @match (page.items.is_empty(), &page.next) {
                    (false, _) => (list(&cx, &app, &page.items)),
                    (true, None) => (empty_message(cx.t("No attempt matches."))),
                    (true, Some(_)) => (empty_message(cx.t("None so far. The next page searches further back."))),
                }
            }
            (pager(&cx, &page, |cursor| query_url(&app, "/history", HistoryQuery { cursor, ..query.clone() })))
        }
    })?;
    let content = html! { header.title { h1 { (cx.t("History")) } } (filters(&cx, &query)) (list) };
    Ok((status, layout::app_page(&cx, &app, "/history", cx.t("History"), content)))
}

fn filters(cx: &PageContext, query: &HistoryQuery) -> Markup {
    let outcomes = Outcome::ALL.iter().map(|outcome| (outcome.as_str(), cx.outcome(*outcome).1));
    let groups = [
        ("", cx.t("Any")),
        ("failures", cx.t("Any failure")),
        ("final_failures", cx.t("Failed permanently")),
        ("final", cx.t("Succeeded or failed permanently")),
    ];
    html! {
        form.filters.many role="search" {
            // A link from a task's page has its exact id.
            @if query.task.as_ref().is_some_and(|id| !id.is_empty()) { (text_field(cx.t("Task id"), "task", &query.task)) }
            @else { (text_field(cx.t("Task id contains"), "search", &query.search)) }
            (text_field(cx.t("Type"), "type", &query.task_type))
            (choice_field(cx.t("Outcome"), "outcome", non_blank(&query.outcome), groups.into_iter().chain(outcomes)))
            (time_field(cx, cx.t("From"), "since", &query.since))
            (time_field(cx, cx.t("Until"), "until", &query.until))
            (text_field(cx.t("Worker"), "worker", &query.worker))
            (text_field(cx.t("Error contains"), "error", &query.error))
            @if query.by_end == Some(true) { (hidden(&[("by_end", "true")])) }
            button { (cx.t("Search")) }
        }
    }
}

fn list(cx: &PageContext, app: &AppHandle, entries: &[Entry]) -> Markup {
    let headings = [
        cx.t("Task"),
        cx.t("Outcome"),
        cx.t("Started"),
        cx.t("Ended"),
        cx.t("Run"),
        &numeric(cx.t("Took")),
        cx.t("Details"),
    ];
    let rows = html! {
        @for entry in entries {
            tr {
                td.name { (task_link(app, &entry.task_id)) small { (type_link(app, &entry.task_type)) } }
                td { (outcome(cx, entry)) }
                td data-label=(cx.t("Started")) { (cx.time(entry.holder.as_ref().map(|holder| holder.started_at))) }
                td data-label=(cx.t("Ended")) { (end_time(cx, entry)) }
                td.tight data-label=(cx.t("Run")) {
                    @if entry.attempt > 0 {
                        "#" (entry.round)
                        @if entry.shards > 1 || entry.phase.is_some() { " · " (cx.part(entry.phase, entry.shard)) }
                        small { (cx.say(&say!("attempt {attempt}", attempt = entry.attempt))) }
                    }
                }
                td.number data-label=(cx.t("Took")) { (format_duration(duration(entry))) }
                td.details { (details(cx, app, entry)) }
            }
        }
    };
    table(&headings, rows)
}

pub fn duration(entry: &Entry) -> Option<Duration> {
    entry.holder.as_ref().map(|holder| time::between(holder.started_at, entry.ended_at))
}

/// It has no date if the attempt started on the same day.
fn end_time(cx: &PageContext, entry: &Entry) -> Markup {
    let day = |at| cx.zone.to_datetime(at).date();
    if entry.holder.as_ref().is_none_or(|holder| day(holder.started_at) != day(entry.ended_at)) {
        return cx.time(entry.ended_at);
    }
    html! { time datetime=(entry.ended_at) title=(entry.ended_at) { (cx.format_time(entry.ended_at, "%H:%M:%S")) } }
}

/// The outcome, and for a failure whether another attempt followed.
pub fn outcome(cx: &PageContext, entry: &Entry) -> Markup {
    let (tone, label) = cx.outcome(entry.outcome);
    html! {
        @match (entry.outcome.is_failure(), entry.retry_at) {
            (false, _) => (badge(tone, label)),
            (true, None) => { (badge(tone, label)) small { (cx.t("permanently")) } }
            (true, Some(at)) => { (badge(Tone::Warn, label)) small.tight title=(at) { (cx.t("with a retry")) } }
        }
    }
}

/// Renders an attempt's error, note, worker, log and result.
pub fn details(cx: &PageContext, app: &AppHandle, entry: &Entry) -> Markup {
    let fencing_token = entry.holder.as_ref().map_or(0, |holder| holder.token);
    html! {
        @if let Some(error) = &entry.error { pre.error tabindex="0" { (error) } }
        @if let Some(note) = &entry.note { p { (note) } }
        @if let Some(holder) = &entry.holder {
            small {
                (holder.worker) @if let Some(version) = &entry.canary { " · " (version) }
                @if entry.output.is_some() { " · " a.tight href=(log_url(app, &entry.task_id, "/log", holder.token)) { (cx.t("Whole log")) } }
            }
        }
        @for (kind, label, text) in [("output", cx.t("Last lines"), &entry.output), ("result", cx.t("Result"), &entry.result)] {
            @if let Some(text) = text {
                details #{ (kind) "-" (fencing_token) "-" (entry.shard) } { summary { (label) } pre tabindex="0" { (text) } }
            }
        }
    }
}
