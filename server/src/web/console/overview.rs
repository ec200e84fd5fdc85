//! The overview pages, for all apps and for one app.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use maud::{Markup, html};
use taskbell_core::admin::issue::{Backlog, Issue, Kind, MAX_COUNTED};
use taskbell_core::admin::stats::Stat;

use super::context::PageContext;
use super::widgets::{
    Tone, app_url, badge, count, empty_message, format_duration, numeric, percent, prose,
    query_url, table, task_link,
};
use super::{charts, layout};
use crate::admin::{ApiError, AppHandle, Overview, OverviewQuery, Result, Span};
use crate::web::http::extract::Query;

type AppOverview = (AppHandle, Result<Overview>);

pub async fn all_apps_page(cx: PageContext, Query(query): Query<OverviewQuery>) -> Result<Markup> {
    let apps = cx.admin.apps(cx.caller.as_ref().ok_or(ApiError::Unauthenticated)?);
    let apps = load_overviews(apps, query.span).await;
    let content = overview(&cx, cx.t("All apps"), query.span, &apps, app_table(&cx, &apps));
    Ok(layout::page(&cx, cx.t("All apps"), content))
}

pub async fn app_page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<OverviewQuery>,
) -> Markup {
    let apps = load_overviews(vec![app.clone()], query.span).await;
    let content = overview(&cx, cx.t("Overview"), query.span, &apps, html! {});
    layout::app_page(&cx, &app, "", cx.t("Overview"), content)
}

async fn load_overviews(apps: Vec<AppHandle>, span: Span) -> Vec<AppOverview> {
    let overviews = join_all(apps.iter().map(|app| app.overview(span))).await;
    apps.into_iter().zip(overviews).collect()
}

fn overview(
    cx: &PageContext,
    title: &str,
    span: Span,
    apps: &[AppOverview],
    footer: Markup,
) -> Markup {
    let spans = [
        (Span::Hour, "1h", cx.t("Hour")),
        (Span::Day, "24h", cx.t("Day")),
        (Span::Week, "7d", cx.t("Week")),
    ];
    let overviews = || apps.iter().filter_map(|(_, overview)| overview.as_ref().ok());
    let mut series = BTreeMap::<Timestamp, Stat>::new();
    for (at, stat) in overviews().flat_map(|overview| &overview.series) {
        series.entry(*at).or_default().merge(stat);
    }
    let series = Vec::from_iter(series);
    let total = total(&series);
    let backlog = |part: fn(&Backlog) -> u64| {
        capped_sum(overviews().map(|overview| part(&overview.health.backlog)))
    };
    let tiles = [
        (cx.t("Runs"), count(total.ended()), false),
        (cx.t("Failed"), count(total.failed), total.failed > 0),
        (cx.t("Success rate"), percent(total.success_rate()), false),
        (cx.t("Lateness, p99"), format_duration(total.lateness_percentile(99.0)), false),
        (cx.t("Running now"), backlog(|counts| counts.running), false),
        (cx.t("Backlog now"), backlog(|counts| counts.due + counts.queued), false),
    ];
    html! {
        header.title {
            h1 { (title) }
            nav.switch aria-label=(cx.t("Time span")) {
                @for (choice, word, label) in spans {
                    a href={ "?span=" (word) } aria-current=[(choice == span).then_some("true")] { (label) }
                }
            }
        }
        div #overview .stack data-live="5" {
            (issue_list(cx, apps))
            dl.tiles { @for (label, value, is_bad) in tiles { div { dt { (label) } dd.bad[is_bad] { (value) } } } }
            div.pair { (charts::runs(cx, &series)) (charts::lateness(cx, &series)) }
            (footer)
        }
    }
}

fn total(series: &[(Timestamp, Stat)]) -> Stat {
    let mut total = Stat::default();
    for (_, stat) in series {
        total.merge(stat);
    }
    total
}

/// Formats a sum of counts, with a `+` if any of them reached the cap.
fn capped_sum(counts: impl Iterator<Item = u64>) -> String {
    let counts: Vec<u64> = counts.collect();
    let is_capped = counts.iter().any(|count| *count >= MAX_COUNTED);
    count(counts.iter().sum()) + if is_capped { "+" } else { "" }
}

fn issue_list(cx: &PageContext, apps: &[AppOverview]) -> Markup {
    let mut issues = Vec::new();
    for (app, overview) in apps {
        match overview {
            Ok(overview) => {
                issues.extend(overview.health.issues.iter().map(|issue| (app, issue.clone())))
            }
            Err(error) => issues.push((app, Issue::new(Kind::Unreachable, "", error.sentence()))),
        }
    }
    issues.sort_by_key(|(_, issue)| issue.kind);
    // Every app reports an outage of a shared service, so list it only once.
    let mut listed = HashSet::new();
    issues.retain(|(_, issue)| !is_shared(issue) || listed.insert(issue.subject.clone()));
    html! {
        @if issues.is_empty() {
            p.banner.good { (cx.t("Nothing needs attention.")) }
        } @else {
            section.card {
                header { h2 { (cx.t("Needs attention")) } }
                ul.issues {
                    @for (app, issue) in &issues {
                        li.(if issue.kind <= Kind::Invalid { Tone::Bad } else { Tone::Warn }) {
                            p {
                                @if apps.len() > 1 && !is_shared(issue) { a.plain href=(app_url(app, "")) { strong { (app.name) } } " · " }
                                (prose(&cx.say(&issue.sentence)))
                            }
                            p.links {
                                @for id in &issue.tasks { (task_link(&app.name, id)) }
                                @if let Some((url, label)) = details_link(cx, app, issue) { a href=(url) { (label) " →" } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Whether the issue is an outage of a service that all apps share.
fn is_shared(issue: &Issue) -> bool {
    issue.kind == Kind::Unreachable && !issue.subject.is_empty()
}

/// The URL and the label of the page that has more about an issue.
fn details_link(
    cx: &PageContext,
    app: &AppHandle,
    issue: &Issue,
) -> Option<(String, &'static str)> {
    let task_type = ("type", issue.task_type.as_ref().map_or("", |name| name.as_str()));
    Some(match issue.kind {
        Kind::Failed => {
            (query_url(app, "/history", [task_type, ("outcome", "failures")]), cx.t("History"))
        }
        Kind::Invalid => {
            (query_url(app, "/tasks", [task_type, ("state", "invalid")]), cx.t("Tasks"))
        }
        Kind::RolledBack => (app_url(app, "/rollouts"), cx.t("Rollouts")),
        Kind::NoWorker | Kind::NoFreeSlot | Kind::WorkerMismatch | Kind::Held => {
            (app_url(app, "/workers"), cx.t("Workers"))
        }
        _ => return None,
    })
}

fn app_table(cx: &PageContext, apps: &[AppOverview]) -> Markup {
    let numbers = [
        cx.t("Runs"),
        cx.t("Failed"),
        cx.t("Lateness, p99"),
        cx.t("Running"),
        cx.t("Queued"),
        cx.t("Due"),
        cx.t("Waiting"),
    ]
    .map(numeric);
    let headings: Vec<_> = [cx.t("App"), cx.t("State")]
        .into_iter()
        .chain(numbers.iter().map(String::as_str))
        .collect();
    let rows = html! {
        @for (app, overview) in apps {
            tr {
                td { a.id href=(app_url(app, "")) { (app.name) } }
                @match overview {
                    Ok(Overview { health, series }) => {
                        @let total = total(series);
                        @let Backlog { running, queued, due, waiting } = health.backlog;
                        td {
                            @if health.issues.is_empty() { (badge(Tone::Good, cx.t("Healthy"))) }
                            @else { (badge(Tone::Warn, cx.t("Needs attention"))) }
                        }
                        td.number { (count(total.ended())) }
                        td.number { (count(total.failed)) }
                        td.number { (format_duration(total.lateness_percentile(99.0))) }
                        @for part in [running, queued, due, waiting] { td.number { (capped_sum([part].into_iter())) } }
                    }
                    Err(_) => td colspan="8" { (badge(Tone::Bad, cx.t("Unreachable"))) },
                }
            }
        }
    };
    html! {
        section.card {
            @if apps.is_empty() { (empty_message(cx.t("You have a role in no app that is configured."))) }
            @else { (table(&headings, rows)) }
        }
    }
}
