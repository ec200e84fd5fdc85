//! The timeline page: what will fire in the next 24 hours.

use maud::{Markup, html};
use taskbell_core::admin::timeline::{INTERVAL, LENGTH, TimelineRow};
use taskbell_core::{say, time};

use super::context::PageContext;
use super::layout;
use super::widgets::{count, empty_message, query_url, task_link, text_field, type_link};
use crate::admin::{AppHandle, Result, Timeline, TimelineQuery};
use crate::web::http::extract::Query;

/// The axis has a line every this many hours.
const GRID_HOURS: i8 = 3;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<TimelineQuery>,
) -> Result<Markup> {
    let timeline = app.timeline(&query).await?;
    let truncated = Vec::from_iter(timeline.truncated_types.iter().map(String::as_str)).join(", ");
    let content = html! {
        header.title { h1 { (cx.t("The next 24 hours")) } }
        form.filters role="search" { (text_field(cx.t("Type"), "type", &query.task_type)) button { (cx.t("Show")) } }
        @if let Some(id) = &query.row_of { p.quiet { (cx.say(&say!("The tasks that share a row with {task}", task = id))) } }
        @if timeline.has_more_rows { p.banner.warn { (cx.t("More will fire. Only the earliest are shown.")) } }
        @if !truncated.is_empty() {
            p.banner.warn { (cx.say(&say!("These types have so many tasks that only the earliest are shown: {types}", types = truncated))) }
        }
        section.card {
            @if !timeline.rows.is_empty() { (chart(&cx, &app, &timeline)) }
            @else if query.row_of.is_some() { (empty_message(cx.t("This task has no row in the next 24 hours."))) }
            @else { (empty_message(cx.t("Nothing will fire in the next 24 hours."))) }
        }
    };
    Ok(layout::app_page(&cx, &app, "/timeline", cx.t("Timeline"), content))
}

fn chart(cx: &PageContext, app: &AppHandle, timeline: &Timeline) -> Markup {
    let percent =
        |span: std::time::Duration| format!("{:.2}%", span.div_duration_f64(LENGTH) * 100.0);
    let x = |at| percent(time::between(timeline.from, at));
    // Every zone's hours start on a quarter hour.
    let first = taskbell_core::admin::stats::interval_start(timeline.from, INTERVAL);
    let quarters = (2..LENGTH.div_duration_f64(INTERVAL) as u32 - 1)
        .map(|index| time::after(first, INTERVAL * index));
    let grid = Vec::from_iter(quarters.filter(|at| {
        let local = cx.zone.to_datetime(*at);
        local.minute() == 0 && local.hour() % GRID_HOURS == 0
    }));
    html! {
        div.day {
            span {}
            svg.axis aria-hidden="true" { @for at in &grid { text x=(x(*at)) y="70%" { (cx.format_time(*at, "%H:%M")) } } }
            @for row in &timeline.rows {
                (label(cx, app, row))
                svg.busy role="img" aria-label=(row.task.id) {
                    @for at in &grid { line x1=(x(*at)) x2=(x(*at)) y2="100%" {} }
                    @for at in &row.times {
                        rect x=(x(*at)) y="20%" height="60%" rx="1" width=(if row.is_thinned { percent(INTERVAL) } else { "4".into() }) {
                            title { (cx.format_time(*at, "%m-%d %H:%M:%S")) }
                        }
                    }
                }
            }
        }
    }
}

fn label(
    cx: &PageContext,
    app: &AppHandle,
    TimelineRow { task, tasks, times, .. }: &TimelineRow,
) -> Markup {
    html! {
        div {
            (task_link(app, &task.id))
            @if *tasks > 1 { " " a.tight href=(query_url(app, "/timeline", [("row_of", &task.id)])) { (cx.say(&say!("and {count} more", count = count(tasks - 1)))) } }
            small {
                (type_link(app, &task.task_type)) " · "
                @if task.is_recurring() { code { (task.cron_string.as_deref().unwrap_or_default()) } " " (task.time_zone_id.as_deref().unwrap_or("GMT")) } @else { (cx.t("One-shot")) }
                @if let Some(first) = times.first() { " · " time datetime=(first) { (cx.format_time(*first, "%m-%d %H:%M")) } }
            }
        }
    }
}
