//! The overview pages, for all apps and for one app.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use maud::{Markup, html};
use taskbell_backends::store::admin::StateFilter;
use taskbell_core::admin::issue::{Backlog, Issue, Kind};
use taskbell_core::admin::stats::Stat;

use super::charts::{self, total};
use super::context::PageContext;
use super::links::Links;
use super::widgets::{
    Tone, app_url, badge, capped_count, empty_message, format_duration, numeric, table, tile,
};
use super::{issues, layout, types};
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
    let overviews =
        || apps.iter().filter_map(|(app, overview)| Some((app, overview.as_ref().ok()?)));
    let mut series = BTreeMap::<Timestamp, Stat>::new();
    for (at, stat) in overviews().flat_map(|(_, overview)| &overview.series) {
        series.entry(*at).or_default().merge(stat);
    }
    let series = Vec::from_iter(series);
    let backlogs = Vec::from_iter(overviews().map(|(_, overview)| overview.health.backlog));
    // A sum over several apps leads to the table of apps, whose figures lead to the rows.
    let links = if let [(app, _)] = apps { Some(Links { cx, app, task_type: None }) } else { None };
    // An interval leads to the app with the most failures in it, or else the most runs.
    let interval_url = |start| {
        let weight = |overview: &Overview| {
            let stat = overview.series.iter().find(|(at, _)| *at == start);
            stat.map(|(_, stat)| (stat.failed_attempts, stat.succeeded))
        };
        let app = overviews().max_by_key(|(_, overview)| weight(overview)).map(|(app, _)| app);
        app.map(|app| Links { cx, app, task_type: None }.interval(start, span.interval()))
            .unwrap_or_default()
    };
    html! {
        header.title { h1 { (title) } (charts::span_switch(cx, span, "")) }
        div #overview .stack data-live="5" {
            (issue_list(cx, apps))
            dl.tiles { @for figure in figures(cx, links, &series, &backlogs) { (tile(figure.label, &figure.value, &figure.url, figure.is_bad)) } }
            div.pair { (charts::runs(cx, &series, interval_url)) (charts::lateness(cx, &series, interval_url)) }
            (footer)
        }
    }
}

struct Figure {
    label: &'static str,
    value: String,
    url: String,
    is_bad: bool,
}

fn figures(
    cx: &PageContext,
    links: Option<Links>,
    series: &[(Timestamp, Stat)],
    backlogs: &[Backlog],
) -> [Figure; 9] {
    let total = total(series);
    let since = series.first().map(|(at, _)| *at);
    let figure = |label, value, url: Option<String>, is_bad| Figure {
        label,
        value,
        url: url.unwrap_or("#apps".into()),
        is_bad,
    };
    let ended = |label, value, outcome, is_bad| {
        figure(label, value, links.map(|links| links.attempts(outcome, since)), is_bad)
    };
    let now = |label, state, part: fn(&Backlog) -> u64| {
        figure(
            label,
            capped_count(backlogs.iter().map(part).sum()),
            links.map(|links| links.tasks(state)),
            false,
        )
    };
    let [runs, failed, failed_attempts, success_rate, ..] = types::figures(cx, &total)
        .map(|(label, value, outcome, is_bad)| ended(label, value, outcome, is_bad));
    [
        runs,
        failed,
        failed_attempts,
        success_rate,
        ended(cx.t("Lateness, p99"), format_duration(total.lateness_percentile(99.0)), None, false),
        now(cx.t("Running now"), StateFilter::Executing, |counts| counts.running),
        now(cx.t("Retrying now"), StateFilter::Retrying, |counts| counts.retrying),
        now(cx.t("Backlog now"), StateFilter::Backlog, |counts| {
            counts.due + counts.queued + counts.blocked
        }),
        now(cx.t("Suspended now"), StateFilter::Suspended, |counts| counts.suspended),
    ]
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
    issues.retain(|(_, issue)| !issues::is_shared(issue) || listed.insert(issue.subject.clone()));
    html! {
        @if issues.is_empty() {
            p.banner.good { (cx.t("Nothing needs attention.")) }
        } @else {
            (issues::card(cx, &issues, apps.len() > 1))
        }
    }
}

fn app_table(cx: &PageContext, apps: &[AppOverview]) -> Markup {
    let numbers = figures(cx, None, &[], &[]).map(|figure| numeric(figure.label));
    let headings: Vec<_> = [cx.t("App"), cx.t("State")]
        .into_iter()
        .chain(numbers.iter().map(String::as_str))
        .collect();
    let rows = html! {
        @for (app, overview) in apps {
            tr {
                td.name { a.id href=(app_url(app, "")) { (app.name) } }
                @match overview {
                    Ok(Overview { health, series }) => {
                        td {
                            @if health.issues.is_empty() { (badge(Tone::Good, cx.t("Healthy"))) }
                            @else { (badge(Tone::Warn, cx.t("Needs attention"))) }
                        }
                        @for figure in figures(cx, Some(Links { cx, app, task_type: None }), series, &[health.backlog]) {
                            td.number.bad[figure.is_bad] data-label=(figure.label) { a.plain href=(figure.url) { (figure.value) } }
                        }
                    }
                    Err(_) => td colspan="10" { (badge(Tone::Bad, cx.t("Unreachable"))) },
                }
            }
        }
    };
    html! {
        section #apps .card {
            @if apps.is_empty() { (empty_message(cx.t("You have a role in no app that is configured."))) }
            @else { (table(&headings, rows)) }
        }
    }
}
