//! The history page: every attempt, newest first.

use std::time::Duration;

use maud::{Markup, html};
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::word::Word;
use taskbell_core::{say, time};

use super::context::PageContext;
use super::layout;
use super::widgets::{
    choice_field, empty_message, format_duration, numeric, pager, query_url, table, task_link,
    text_field,
};
use crate::admin::{AppHandle, HistoryQuery, Result, non_blank};
use crate::web::http::extract::Query;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<HistoryQuery>,
) -> Result<Markup> {
    let page = app.history(&query).await?;
    let page_url = |cursor| query_url(&app, "/history", HistoryQuery { cursor, ..query.clone() });
    let outcomes = Outcome::ALL.iter().map(|outcome| (outcome.as_str(), cx.outcome(*outcome).1));
    let outcomes =
        [("", cx.t("Any")), ("failures", cx.t("Any failure"))].into_iter().chain(outcomes);
    let headings = [
        cx.t("Task"),
        cx.t("Outcome"),
        cx.t("Ended"),
        cx.t("Run"),
        &numeric(cx.t("Took")),
        cx.t("Details"),
    ];
    let rows = html! {
        @for entry in &page.items {
            tr {
                td.name { (task_link(&app.name, &entry.task_id)) small { (entry.task_type) } }
                td { (cx.outcome_badge(entry.outcome)) }
                td { (cx.time(entry.ended_at)) }
                td.tight {
                    @if entry.attempt > 0 {
                        "#" (entry.round)
                        @if entry.shards > 1 || entry.step.is_some() { " · " (cx.part(entry.step, entry.shard)) }
                        small { (cx.say(&say!("attempt {attempt}", attempt = entry.attempt))) }
                    }
                }
                td.number { (format_duration(duration(entry))) }
                td.details { (details(&cx, entry)) }
            }
        }
    };
    let content = html! {
        header.title { h1 { (cx.t("History")) } }
        form.filters role="search" {
            (text_field(cx.t("Task id"), "task", &query.task))
            (text_field(cx.t("Type"), "type", &query.task_type))
            (choice_field(cx.t("Outcome"), "outcome", non_blank(&query.outcome), outcomes))
            button { (cx.t("Search")) }
        }
        section.card {
            @match (page.items.is_empty(), page.next) {
                (false, _) => (table(&headings, rows)),
                (true, None) => (empty_message(cx.t("No attempt matches."))),
                (true, Some(_)) => (empty_message(cx.t("None so far. The next page searches further back."))),
            }
        }
        (pager(&cx, query.cursor.as_ref().map(|_| page_url(None)), page.next.map(|next| page_url(Some(next.to_string())))))
    };
    Ok(layout::app_page(&cx, &app, "/history", cx.t("History"), content))
}

pub fn duration(entry: &Entry) -> Option<Duration> {
    entry.holder.as_ref().map(|holder| time::between(holder.started_at, entry.ended_at))
}

/// Renders an attempt's error, note, worker, log and result.
pub fn details(cx: &PageContext, entry: &Entry) -> Markup {
    let fencing_token = entry.holder.as_ref().map_or(0, |holder| holder.token);
    html! {
        @if let Some(error) = &entry.error { pre.error tabindex="0" { (error) } }
        @if let Some(note) = &entry.note { p { (note) } }
        @if let Some(holder) = &entry.holder {
            small { (holder.worker) @if let Some(version) = &entry.canary { " · " (version) } }
        }
        @for (kind, label, text) in [("output", cx.t("Log"), &entry.output), ("result", cx.t("Result"), &entry.result)] {
            @if let Some(text) = text {
                details #{ (kind) "-" (fencing_token) "-" (entry.shard) } { summary { (label) } pre tabindex="0" { (text) } }
            }
        }
    }
}
