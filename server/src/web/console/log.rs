//! An attempt's whole log: live, searchable and downloadable.

use axum::http::header;
use axum::response::IntoResponse;
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_core::say;

use super::context::PageContext;
use super::layout;
use super::links::{log_query, log_url};
use super::widgets::{Tone, badge, count, empty_message, field, hidden, task_link};
use crate::admin::{AppHandle, LogQuery, Result, non_blank};
use crate::paths::with_query;
use crate::web::api::task_endpoint;
use crate::web::http::extract::{Query, TaskId};

const MAX_MATCHES_SHOWN: usize = 2000;

#[derive(Deserialize)]
pub struct LogPageQuery {
    token: Option<u64>,
    search: Option<String>,
    /// The number of a line to mark, counted from 1.
    line: Option<usize>,
}

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<LogPageQuery>,
) -> Result<Markup> {
    let log = app.whole_log(&id, &LogQuery { token: query.token, ..LogQuery::default() }).await?;
    let token = log.holder.token;
    let url = log_url(&app, &id, "/log", token);
    let follow = log
        .ended
        .is_none()
        .then(|| with_query(&task_endpoint(&app, &id, "/log"), log_query(token)));
    let content = html! {
        header.title {
            div {
                h1 {
                    (task_link(&app, &id)) " "
                    @match log.ended {
                        Some((outcome, _)) => (cx.outcome_badge(outcome)),
                        None => (badge(Tone::Busy, cx.t("Running"))),
                    }
                }
                p.quiet {
                    "#" (log.round) " · " (cx.part(log.phase, log.shard)) " · "
                    (cx.say(&say!("attempt {attempt} on {worker}", attempt = log.attempt, worker = log.holder.worker))) " · "
                    (cx.time(log.holder.started_at)) @if let Some((_, at)) = log.ended { " → " (cx.time(at)) }
                }
            }
            a.button href=(log_url(&app, &id, "/log.txt", token)) download { (cx.t("Download")) }
        }
        @if let Some(error) = &log.error { div.banner.bad { pre.error tabindex="0" { (error) } } }
        form.filters role="search" {
            (field(cx.t("Lines that contain"), html! { input type="search" name="search" value=[&query.search] autocapitalize="off"; }))
            (hidden(&[("token", &token.to_string())]))
            @if url.contains("?id=") { (hidden(&[("id", &id)])) }
            button { (cx.t("Search")) }
        }
        section.card {
            @if let Some(search) = non_blank(&query.search) { (matches(&cx, &url, &log.text, search)) }
            @else if log.text.is_empty() && log.ended.is_some() { (empty_message(cx.t("This attempt logged nothing."))) }
            @else { pre #whole-log tabindex="0" data-follow=[follow] data-next=(log.next) { (with_mark(&log.text, query.line)) } }
        }
    };
    Ok(layout::app_page(&cx, &app, "/tasks", &format!("{} · {id}", cx.t("Log")), content))
}

fn matches(cx: &PageContext, url: &str, text: &str, search: &str) -> Markup {
    let search = search.to_lowercase();
    let lines = (1..).zip(text.lines()).filter(|(_, line)| line.to_lowercase().contains(&search));
    let lines: Vec<(usize, _)> = lines.collect();
    html! {
        header {
            h2 { (cx.say(&say!("Matching lines: {count}", count = count(lines.len() as u64)))) }
            a href=(url) { (cx.t("Whole log")) }
        }
        @if !lines.is_empty() {
            pre #whole-log tabindex="0" {
                @for (number, line) in lines.iter().take(MAX_MATCHES_SHOWN) {
                    a href={ (with_query(url, [("line", number)])) "#line" } { (number) } " " (line) "\n"
                }
                @if lines.len() > MAX_MATCHES_SHOWN { "…" }
            }
        }
    }
}

fn with_mark(text: &str, marked: Option<usize>) -> Markup {
    html! {
        @for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            @if Some(number) == marked { mark #line { (line) } } @else { (line) }
        }
    }
}

pub async fn download(
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<LogQuery>,
) -> Result<impl IntoResponse> {
    let log = app.whole_log(&id, &query).await?;
    let name = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let file =
        format!("attachment; filename=\"{name}_{}_{}_{}.log\"", log.round, log.shard, log.attempt);
    Ok((
        [
            (header::CONTENT_TYPE, "text/plain; charset=utf-8".into()),
            (header::CONTENT_DISPOSITION, file),
        ],
        log.text,
    ))
}
