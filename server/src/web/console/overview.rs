//! How all apps, or one, are doing.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use maud::{Markup, html};
use taskbell_core::admin::issue::{Backlog, Issue, Kind, MAX_COUNTED};
use taskbell_core::admin::stats::Stat;

use super::viewer::Viewer;
use super::widgets::{
    Tone, app_url, badge, count, length, nothing, numeric, percent, prose, query_url, table,
    task_link,
};
use super::{charts, layout};
use crate::admin::{ApiError, AppDesk, Overview, OverviewQuery, Result, Span};
use crate::web::http::extract::Query;

type Reading = (AppDesk, Result<Overview>);

pub async fn of_all(v: Viewer, Query(query): Query<OverviewQuery>) -> Result<Markup> {
    let apps = v.admin.apps(v.caller.as_ref().ok_or(ApiError::Unauthenticated)?);
    let readings = read(apps, query.span).await;
    let content = overview(&v, v.t("All apps"), query.span, &readings, app_table(&v, &readings));
    Ok(layout::page(&v, v.t("All apps"), content))
}

pub async fn of_app(v: Viewer, app: AppDesk, Query(query): Query<OverviewQuery>) -> Markup {
    let readings = read(vec![app.clone()], query.span).await;
    let content = overview(&v, v.t("Overview"), query.span, &readings, html! {});
    layout::app_page(&v, &app, "", v.t("Overview"), content)
}

async fn read(apps: Vec<AppDesk>, span: Span) -> Vec<Reading> {
    let overviews = join_all(apps.iter().map(|app| app.overview(span))).await;
    apps.into_iter().zip(overviews).collect()
}

fn overview(v: &Viewer, title: &str, span: Span, readings: &[Reading], more: Markup) -> Markup {
    let spans = [
        (Span::Hour, "1h", v.t("Hour")),
        (Span::Day, "24h", v.t("Day")),
        (Span::Week, "7d", v.t("Week")),
    ];
    let overviews = || readings.iter().filter_map(|(_, overview)| overview.as_ref().ok());
    let mut series = BTreeMap::<Timestamp, Stat>::new();
    for (at, stat) in overviews().flat_map(|it| &it.series) {
        series.entry(*at).or_default().merge(stat);
    }
    let series = Vec::from_iter(series);
    let total = total(&series);
    let backlog =
        |part: fn(&Backlog) -> u64| capped(overviews().map(|it| part(&it.health.backlog)));
    let tiles = [
        (v.t("Runs"), count(total.ended()), false),
        (v.t("Failed"), count(total.failed), total.failed > 0),
        (v.t("Success rate"), percent(total.success_rate()), false),
        (v.t("Lateness, p99"), length(total.lateness_percentile(99.0)), false),
        (v.t("Running now"), backlog(|it| it.running), false),
        (v.t("Backlog now"), backlog(|it| it.due + it.queued), false),
    ];
    html! {
        header.title {
            h1 { (title) }
            nav.switch aria-label=(v.t("Time span")) {
                @for (each, word, label) in spans {
                    a href={ "?span=" (word) } aria-current=[(each == span).then_some("true")] { (label) }
                }
            }
        }
        div #overview .stack data-live="5" {
            (attention(v, readings))
            dl.tiles { @for (label, value, is_bad) in tiles { div { dt { (label) } dd.bad[is_bad] { (value) } } } }
            div.pair { (charts::runs(v, &series)) (charts::lateness(v, &series)) }
            (more)
        }
    }
}

fn total(series: &[(Timestamp, Stat)]) -> Stat {
    let mut total = Stat::default();
    series.iter().for_each(|(_, stat)| total.merge(stat));
    total
}

/// A sum of counts, any of which may have stopped short.
fn capped(counts: impl Iterator<Item = u64>) -> String {
    let (sum, most) = counts.fold((0, 0), |(sum, most), count| (sum + count, most.max(count)));
    count(sum) + if most >= MAX_COUNTED { "+" } else { "" }
}

fn attention(v: &Viewer, readings: &[Reading]) -> Markup {
    let mut issues = Vec::new();
    for (app, overview) in readings {
        match overview {
            Ok(overview) => {
                issues.extend(overview.health.issues.iter().map(|it| (app, it.clone())))
            }
            Err(refusal) => {
                issues.push((app, Issue::new(Kind::Unreachable, "", refusal.sentence())))
            }
        }
    }
    issues.sort_by_key(|(_, issue)| issue.kind);
    // Every app reports the services that they share.
    let mut told = HashSet::new();
    issues.retain(|(_, it)| !is_shared(it) || told.insert(it.subject.clone()));
    html! {
        @if issues.is_empty() {
            p.banner.good { (v.t("Nothing needs attention.")) }
        } @else {
            section.card {
                header { h2 { (v.t("Needs attention")) } }
                ul.issues {
                    @for (app, issue) in &issues {
                        li.(if issue.kind <= Kind::Invalid { Tone::Bad } else { Tone::Warn }) {
                            p {
                                @if readings.len() > 1 && !is_shared(issue) { a.plain href=(app_url(app, "")) { strong { (app.name) } } " · " }
                                (prose(&v.say(&issue.sentence)))
                            }
                            p.links {
                                @for id in &issue.tasks { (task_link(&app.name, id)) }
                                @if let Some((url, label)) = way_in(v, app, issue) { a href=(url) { (label) " →" } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn is_shared(issue: &Issue) -> bool {
    issue.kind == Kind::Unreachable && !issue.subject.is_empty()
}

/// The page that has more on a concern.
fn way_in(v: &Viewer, app: &AppDesk, issue: &Issue) -> Option<(String, &'static str)> {
    let task_type = ("type", issue.task_type.as_ref().map_or("", |it| it.as_str()));
    Some(match issue.kind {
        Kind::Failed => {
            (query_url(app, "/history", [task_type, ("outcome", "failures")]), v.t("History"))
        }
        Kind::Invalid => {
            (query_url(app, "/tasks", [task_type, ("state", "invalid")]), v.t("Tasks"))
        }
        Kind::RolledBack => (app_url(app, "/rollouts"), v.t("Rollouts")),
        Kind::NoWorker | Kind::NoFreeSlot | Kind::WorkerMismatch | Kind::Held => {
            (app_url(app, "/workers"), v.t("Workers"))
        }
        _ => return None,
    })
}

fn app_table(v: &Viewer, readings: &[Reading]) -> Markup {
    let numbers = [
        v.t("Runs"),
        v.t("Failed"),
        v.t("Lateness, p99"),
        v.t("Running"),
        v.t("Queued"),
        v.t("Due"),
        v.t("Waiting"),
    ]
    .map(numeric);
    let headings: Vec<_> =
        [v.t("App"), v.t("State")].into_iter().chain(numbers.iter().map(String::as_str)).collect();
    let rows = html! {
        @for (app, overview) in readings {
            tr {
                td { a.id href=(app_url(app, "")) { (app.name) } }
                @match overview {
                    Ok(Overview { health, series }) => {
                        @let (total, Backlog { running, queued, due, waiting }) = (total(series), health.backlog);
                        td {
                            @if health.issues.is_empty() { (badge(Tone::Good, v.t("Healthy"))) }
                            @else { (badge(Tone::Warn, v.t("Needs attention"))) }
                        }
                        td.number { (count(total.ended())) }
                        td.number { (count(total.failed)) }
                        td.number { (length(total.lateness_percentile(99.0))) }
                        @for part in [running, queued, due, waiting] { td.number { (capped([part].into_iter())) } }
                    }
                    Err(_) => td colspan="8" { (badge(Tone::Bad, v.t("Unreachable"))) },
                }
            }
        }
    };
    html! {
        section.card {
            @if readings.is_empty() { (nothing(v.t("You have a role in no app that is configured."))) }
            @else { (table(&headings, rows)) }
        }
    }
}
