//! The list of task types, and a type's page.

use maud::{Markup, html};
use taskbell_backends::store::admin::StateFilter;
use taskbell_core::admin::stats::Stat;
use taskbell_core::operation::Revisions;
use taskbell_core::say;

use super::context::PageContext;
use super::links::{Links, log_url};
use super::widgets::{
    app_url, capped_count, count, empty_message, format_duration, numeric, percent, query_url,
    table, task_link, tile, type_link,
};
use super::{charts, issues, layout, limits, workers};
use crate::admin::{AppHandle, HistoryQuery, OverviewQuery, Result, TypeOverview, TypeSummary};
use crate::paths::type_path;
use crate::web::http::extract::{Query, TaskId};

const MAX_CAUSES_SHOWN: usize = 20;

pub async fn list_page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<OverviewQuery>,
) -> Result<Markup> {
    let mut types = app.types(query.span).await?;
    types.sort_by_key(|summary| std::cmp::Reverse(summary.stat.failed_attempts));
    let since = Some(query.span.start(jiff::Timestamp::now()));
    let labels = figures(&cx, &Stat::default()).map(|(label, ..)| numeric(label));
    let queued = numeric(cx.t("Queued"));
    let headings = [cx.t("Type"), cx.t("State")]
        .into_iter()
        .chain(labels.iter().chain([&queued]).map(String::as_str));
    let rows = html! {
        @for summary in &types {
            @let links = Links { cx: &cx, app: &app, task_type: Some(summary.name.as_str()) };
            tr {
                td.name.id { (type_link(&app, summary.name.as_str())) }
                td { (workers::type_state(&cx, summary)) }
                @for (label, value, outcome, is_bad) in figures(&cx, &summary.stat) {
                    td.number.bad[is_bad] data-label=(label) { a.plain href=(links.attempts(outcome, since)) { (value) } }
                }
                td.number data-label=(cx.t("Queued")) { a.plain href=(links.tasks(StateFilter::Backlog)) { (count(summary.queued as u64)) } }
            }
        }
    };
    let content = html! {
        header.title { h1 { (cx.t("Types")) } (charts::span_switch(&cx, query.span, "")) }
        section #types .card data-live="5" {
            @if types.is_empty() { (empty_message(cx.t("No type has run in this time, and no worker serves one."))) }
            @else { (table(&Vec::from_iter(headings), rows)) }
        }
    };
    Ok(layout::app_page(&cx, &app, "/types", cx.t("Types"), content))
}

/// Each figure's label and value, the outcome of the attempts behind it, and whether it is bad.
pub fn figures(
    cx: &PageContext,
    stat: &Stat,
) -> [(&'static str, String, Option<&'static str>, bool); 6] {
    [
        (cx.t("Runs"), count(stat.ended()), Some("final"), false),
        (cx.t("Failed"), count(stat.failed), Some("final_failures"), stat.failed > 0),
        (
            cx.t("Failed attempts"),
            count(stat.failed_attempts),
            Some("failures"),
            stat.failed_attempts > 0,
        ),
        (cx.t("Success rate"), percent(stat.success_rate()), Some("succeeded"), false),
        (cx.t("Mean time"), format_duration(stat.mean_duration()), Some("succeeded"), false),
        (cx.t("Longest"), format_duration(stat.max_duration()), Some("succeeded"), false),
    ]
}

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    TaskId(name): TaskId,
    Query(query): Query<OverviewQuery>,
) -> Result<Markup> {
    let revisions = app.revisions().await?;
    let overview = app.type_overview(&name, query.span).await?;
    let TypeOverview { summary, series, .. } = &overview;
    let name = summary.name.as_str();
    let links = Links { cx: &cx, app: &app, task_type: Some(name) };
    let since = series.first().map(|(at, _)| *at);
    let total = charts::total(series);
    let minutes = query.span.interval().as_secs_f64() / 60.0 * series.len() as f64;
    let interval_url = |start| links.interval(start, query.span.interval());
    let issues = Vec::from_iter(overview.issues.iter().map(|issue| (&app, issue.clone())));
    let content = html! {
        header.title {
            h1 { span.id { (name) } }
            div.buttons {
                a.button href=(query_url(&app, "/tasks", [("type", name)])) { (cx.t("Tasks")) }
                a.button href=(query_url(&app, "/timeline", [("type", name)])) { (cx.t("Timeline")) }
                (charts::span_switch(&cx, query.span, &app_url(&app, &format!("/{}", type_path(name)))))
            }
        }
        div #type .stack data-live="5" {
            @if !issues.is_empty() { (issues::card(&cx, &issues, false)) }
            dl.tiles {
                (tile(cx.t("Runs a minute"), &per_minute(total.ended() as f64 / minutes), &links.attempts(Some("final"), since), false))
                @for (label, value, outcome, is_bad) in figures(&cx, &total) { (tile(label, &value, &links.attempts(outcome, since), is_bad)) }
            }
            dl.tiles {
                @for (state, tasks) in &overview.tasks {
                    (tile(cx.state_filter(*state), &capped_count(*tasks), &links.tasks(*state), *state == StateFilter::LastFailed && *tasks > 0))
                }
            }
            (causes(&cx, links, &overview))
            div.pair { (charts::runs(&cx, series, interval_url)) (charts::durations(&cx, series, interval_url)) }
        }
        (controls(&cx, &app, summary, &revisions))
    };
    Ok(layout::app_page(&cx, &app, "/types", name, content))
}

fn per_minute(rate: f64) -> String {
    if rate == 0.0 || rate >= 10.0 {
        count(rate.round() as u64)
    } else if rate < 0.01 {
        "< 0.01".into()
    } else {
        format!("{rate:.2}")
    }
}

fn causes(
    cx: &PageContext,
    links: Links,
    TypeOverview { causes, failures, series, .. }: &TypeOverview,
) -> Markup {
    let query = links.history_query(Some("failures"), series.first().map(|(at, _)| *at));
    let grouped: u64 = causes.iter().map(|cause| cause.attempts).sum();
    let rows = html! {
        @for cause in causes.iter().take(MAX_CAUSES_SHOWN) {
            @let url = query_url(links.app, "/history", HistoryQuery { error: Some(cause.pattern.clone()), ..query.clone() });
            tr {
                td.number data-label=(cx.t("Attempts")) { a href=(url) { (count(cause.attempts)) } }
                td.details.wide { a.plain href=(url) { code { (cause.pattern) } } }
                td.name {
                    (task_link(links.app, &cause.latest.task_id))
                    small {
                        (cx.time(cause.latest.ended_at))
                        @if let Some(holder) = cause.latest.holder.as_ref().filter(|_| cause.latest.output.is_some()) {
                            " · " a.tight href=(log_url(links.app, &cause.latest.task_id, "/log", holder.token)) { (cx.t("Log")) }
                        }
                    }
                }
            }
        }
    };
    html! {
        section.card {
            header {
                h2 { (cx.t("Failures by cause")) }
                @if grouped < failures.count || causes.len() > MAX_CAUSES_SHOWN {
                    small { (cx.say(&say!("The most frequent in the latest {count} failed attempts", count = count(grouped)))) }
                }
            }
            @if causes.is_empty() { (empty_message(cx.t("No attempt failed in this time."))) }
            @else { (table(&[&numeric(cx.t("Attempts")), cx.t("Cause"), cx.t("Latest")], rows)) }
        }
    }
}

fn controls(
    cx: &PageContext,
    app: &AppHandle,
    summary: &TypeSummary,
    revisions: &Revisions,
) -> Markup {
    html! {
        section #controls .card data-live="5" {
            header { h2 { (cx.t("Workers and limit")) } a href=(app_url(app, "/workers")) { (cx.t("All workers")) } }
            (workers::type_table(cx, app, std::slice::from_ref(summary), revisions))
            (limits::form(cx, app, summary, revisions))
            @for worker in &summary.workers {
                @let id = &worker.registration.id;
                div.run { p {
                    a.plain href=(query_url(app, "/history", [("type", summary.name.as_str()), ("worker", id)])) { (id) }
                    @if let Some(version) = &worker.registration.canary { span.quiet { (version) } }
                    (workers::slot_usage(worker.running(), worker.registration.slots))
                } }
            }
        }
    }
}
