//! The reports page and its CSV export: each type's statistics for each day.

use axum::http::header;
use axum::response::IntoResponse;
use maud::{Markup, html};
use taskbell_core::admin::stats::Stat;
use taskbell_core::text::BOM;

use super::context::PageContext;
use super::layout;
use super::links::Links;
use super::lists::or_bad_filter;
use super::types::figures;
use super::widgets::{app_url, empty_message, field, numeric, table, type_link};
use crate::admin::{AppHandle, Report, ReportQuery, Result};
use crate::web::api::dto::report_as_csv;
use crate::web::http::extract::Query;

/// The report with the newest day first.
async fn load(cx: &PageContext, app: &AppHandle, query: &ReportQuery) -> Result<Report> {
    let mut report = app.report(query, &cx.zone_name).await?;
    report.rows.sort_by_key(|(day, ..)| std::cmp::Reverse(*day));
    Ok(report)
}

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<ReportQuery>,
) -> Result<impl IntoResponse> {
    let mut days = [query.from.clone(), query.until.clone()];
    let (status, list) = or_bad_filter(&cx, load(&cx, &app, &query).await, |report| {
        days = [report.from, report.until].map(|day| Some(day.to_string()));
        html! {
            section.card {
                @if report.rows.is_empty() { (empty_message(cx.t("Nothing ran on these days."))) } @else { (list(&cx, &app, &report)) }
            }
        }
    })?;
    let content = html! {
        header.title { h1 { (cx.t("Reports")) } }
        form.filters {
            (field(cx.t("From"), html! { input type="date" name="from" value=[&days[0]]; }))
            (field(cx.t("Until"), html! { input type="date" name="until" value=[&days[1]]; }))
            button { (cx.t("Show")) }
            button formaction=(app_url(&app, "/reports.csv")) { (cx.t("Export CSV")) }
        }
        (list)
    };
    Ok((status, layout::app_page(&cx, &app, "/reports", cx.t("Reports"), content)))
}

fn list(cx: &PageContext, app: &AppHandle, report: &Report) -> Markup {
    let numbers = figures(cx, &Stat::default()).map(|(label, ..)| numeric(label));
    let headings: Vec<_> = [cx.t("Date"), cx.t("Type")]
        .into_iter()
        .chain(numbers.iter().map(String::as_str))
        .collect();
    let rows = html! {
        @for (day, task_type, stat) in &report.rows {
            @let links = Links { cx, app, task_type: Some(task_type) };
            tr {
                td { time { (day) } }
                td.name { (type_link(app, task_type)) }
                @for (label, value, outcome, is_bad) in figures(cx, stat) {
                    td.number.bad[is_bad] data-label=(label) { a.plain href=(links.day(outcome, *day)) { (value) } }
                }
            }
        }
    };
    table(&headings, rows)
}

pub async fn download(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<ReportQuery>,
) -> Result<impl IntoResponse> {
    let report = load(&cx, &app, &query).await?;
    let file =
        format!("attachment; filename=\"{}_{}_{}.csv\"", app.name, report.from, report.until);
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (header::CONTENT_DISPOSITION, file),
    ];
    // Without a byte order mark, Excel reads the file in the system's encoding instead of UTF-8.
    Ok((headers, [BOM.as_bytes(), &report_as_csv(report)].concat()))
}
