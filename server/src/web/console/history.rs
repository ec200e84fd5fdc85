//! Every attempt, newest first.

use std::time::Duration;

use maud::{Markup, html};
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::word::Word;
use taskbell_core::{say, time};

use super::layout;
use super::viewer::Viewer;
use super::widgets::{
    choice_field, length, nothing, numeric, pager, query_url, table, task_link, text_field,
};
use crate::admin::{AppDesk, HistoryQuery, Result, filled};
use crate::web::http::extract::Query;

pub async fn page(v: Viewer, app: AppDesk, Query(query): Query<HistoryQuery>) -> Result<Markup> {
    let page = app.history(&query).await?;
    let from = |cursor| query_url(&app, "/history", HistoryQuery { cursor, ..query.clone() });
    let outcomes = Outcome::ALL.iter().map(|outcome| (outcome.as_str(), v.outcome(*outcome).1));
    let outcomes = [("", v.t("Any")), ("failures", v.t("Any failure"))].into_iter().chain(outcomes);
    let headings = [
        v.t("Task"),
        v.t("Outcome"),
        v.t("Ended"),
        v.t("Run"),
        &numeric(v.t("Took")),
        v.t("Details"),
    ];
    let rows = html! {
        @for entry in &page.items {
            tr {
                td.name { (task_link(&app.name, &entry.task_id)) small { (entry.task_type) } }
                td { (v.outcome_badge(entry.outcome)) }
                td { (v.time(entry.ended_at)) }
                td.tight {
                    @if entry.attempt > 0 {
                        "#" (entry.round)
                        @if entry.shards > 1 || entry.step.is_some() { " · " (v.part(entry.step, entry.shard)) }
                        small { (v.say(&say!("attempt {attempt}", attempt = entry.attempt))) }
                    }
                }
                td.number { (length(duration(entry))) }
                td.details { (details(&v, entry)) }
            }
        }
    };
    let content = html! {
        header.title { h1 { (v.t("History")) } }
        form.filters role="search" {
            (text_field(v.t("Task id"), "task", &query.task))
            (text_field(v.t("Type"), "type", &query.task_type))
            (choice_field(v.t("Outcome"), "outcome", filled(&query.outcome), outcomes))
            button { (v.t("Search")) }
        }
        section.card {
            @match (page.items.is_empty(), page.next) {
                (false, _) => (table(&headings, rows)),
                (true, None) => (nothing(v.t("No attempt matches."))),
                (true, Some(_)) => (nothing(v.t("None so far. The next page searches further back."))),
            }
        }
        (pager(&v, query.cursor.as_ref().map(|_| from(None)), page.next.map(|next| from(Some(next.to_string())))))
    };
    Ok(layout::app_page(&v, &app, "/history", v.t("History"), content))
}

pub fn duration(entry: &Entry) -> Option<Duration> {
    entry.holder.as_ref().map(|holder| time::between(holder.started_at, entry.ended_at))
}

/// Where an attempt ran, and what it left behind.
pub fn details(v: &Viewer, entry: &Entry) -> Markup {
    let token = entry.holder.as_ref().map_or(0, |holder| holder.token);
    html! {
        @if let Some(error) = &entry.error { pre.error tabindex="0" { (error) } }
        @if let Some(note) = &entry.note { p { (note) } }
        @if let Some(holder) = &entry.holder {
            small { (holder.worker) @if let Some(version) = &entry.canary { " · " (version) } }
        }
        @for (kind, label, text) in [("output", v.t("Log"), &entry.output), ("result", v.t("Result"), &entry.result)] {
            @if let Some(text) = text {
                details #{ (kind) "-" (token) "-" (entry.shard) } { summary { (label) } pre tabindex="0" { (text) } }
            }
        }
    }
}
