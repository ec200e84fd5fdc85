//! Each type's figures for each day.

use axum::http::header;
use axum::response::IntoResponse;
use maud::{Markup, html};

use super::layout;
use super::viewer::Viewer;
use super::widgets::{app_url, count, field, length, nothing, numeric, percent, table, type_link};
use crate::admin::{AppDesk, ReportQuery, Result};
use crate::web::api::dto::report_as_csv;
use crate::web::http::extract::Query;

/// Without it, Excel reads names in the system's own encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub async fn page(v: Viewer, app: AppDesk, Query(query): Query<ReportQuery>) -> Result<Markup> {
    let mut report = app.report(&query, &v.zone).await?;
    report.rows.sort_by_key(|(day, ..)| std::cmp::Reverse(*day));
    let numbers = [
        v.t("Runs"),
        v.t("Failed"),
        v.t("Failed attempts"),
        v.t("Success rate"),
        v.t("Mean time"),
        v.t("Longest"),
    ]
    .map(numeric);
    let headings: Vec<_> =
        [v.t("Date"), v.t("Type")].into_iter().chain(numbers.iter().map(String::as_str)).collect();
    let rows = html! {
        @for (day, task_type, stat) in &report.rows {
            tr {
                td { time { (day) } }
                td.name { (type_link(&app, task_type)) }
                td.number { (count(stat.ended())) }
                td.number.bad[stat.failed > 0] { (count(stat.failed)) }
                td.number { (count(stat.failed_attempts)) }
                td.number { (percent(stat.success_rate())) }
                td.number { (length(stat.mean_duration())) }
                td.number { (length(stat.max_duration())) }
            }
        }
    };
    let content = html! {
        header.title { h1 { (v.t("Reports")) } }
        form.filters {
            (field(v.t("From"), html! { input type="date" name="from" value=(report.from); }))
            (field(v.t("Until"), html! { input type="date" name="until" value=(report.until); }))
            button { (v.t("Show")) }
            button formaction=(app_url(&app, "/reports.csv")) { (v.t("Export CSV")) }
        }
        section.card {
            @if report.rows.is_empty() { (nothing(v.t("Nothing ran on these days."))) } @else { (table(&headings, rows)) }
        }
    };
    Ok(layout::app_page(&v, &app, "/reports", v.t("Reports"), content))
}

pub async fn download(
    v: Viewer,
    app: AppDesk,
    Query(query): Query<ReportQuery>,
) -> Result<impl IntoResponse> {
    let report = app.report(&query, &v.zone).await?;
    let file =
        format!("attachment; filename=\"{}_{}_{}.csv\"", app.name, report.from, report.until);
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (header::CONTENT_DISPOSITION, file),
    ];
    Ok((headers, [BYTE_ORDER_MARK.as_bytes(), &report_as_csv(report)].concat()))
}
