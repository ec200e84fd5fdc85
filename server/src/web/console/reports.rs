//! The reports page and its CSV export: each type's statistics for each day.

use axum::http::header;
use axum::response::IntoResponse;
use maud::{Markup, html};
use taskbell_core::text::BOM;

use super::context::PageContext;
use super::layout;
use super::widgets::{
    app_url, count, empty_message, field, format_duration, numeric, percent, table, type_link,
};
use crate::admin::{AppHandle, ReportQuery, Result};
use crate::web::api::dto::report_as_csv;
use crate::web::http::extract::Query;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<ReportQuery>,
) -> Result<Markup> {
    let mut report = app.report(&query, &cx.zone).await?;
    report.rows.sort_by_key(|(day, ..)| std::cmp::Reverse(*day));
    let numbers = [
        cx.t("Runs"),
        cx.t("Failed"),
        cx.t("Failed attempts"),
        cx.t("Success rate"),
        cx.t("Mean time"),
        cx.t("Longest"),
    ]
    .map(numeric);
    let headings: Vec<_> = [cx.t("Date"), cx.t("Type")]
        .into_iter()
        .chain(numbers.iter().map(String::as_str))
        .collect();
    let rows = html! {
        @for (day, task_type, stat) in &report.rows {
            tr {
                td { time { (day) } }
                td.name { (type_link(&app, task_type)) }
                td.number { (count(stat.ended())) }
                td.number.bad[stat.failed > 0] { (count(stat.failed)) }
                td.number { (count(stat.failed_attempts)) }
                td.number { (percent(stat.success_rate())) }
                td.number { (format_duration(stat.mean_duration())) }
                td.number { (format_duration(stat.max_duration())) }
            }
        }
    };
    let content = html! {
        header.title { h1 { (cx.t("Reports")) } }
        form.filters {
            (field(cx.t("From"), html! { input type="date" name="from" value=(report.from); }))
            (field(cx.t("Until"), html! { input type="date" name="until" value=(report.until); }))
            button { (cx.t("Show")) }
            button formaction=(app_url(&app, "/reports.csv")) { (cx.t("Export CSV")) }
        }
        section.card {
            @if report.rows.is_empty() { (empty_message(cx.t("Nothing ran on these days."))) } @else { (table(&headings, rows)) }
        }
    };
    Ok(layout::app_page(&cx, &app, "/reports", cx.t("Reports"), content))
}

pub async fn download(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<ReportQuery>,
) -> Result<impl IntoResponse> {
    let report = app.report(&query, &cx.zone).await?;
    let file =
        format!("attachment; filename=\"{}_{}_{}.csv\"", app.name, report.from, report.until);
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (header::CONTENT_DISPOSITION, file),
    ];
    // Without a byte order mark, Excel reads the file in the system's encoding instead of UTF-8.
    Ok((headers, [BOM.as_bytes(), &report_as_csv(report)].concat()))
}
