//! A chain drawn as a graph, with each task's state for one period.

use std::collections::HashMap;

use axum::response::IntoResponse;
use maud::{Markup, html};
use taskbell_backends::store::admin::ChainGraph;
use taskbell_core::admin::graph::Node;

use super::context::PageContext;
use super::layout;
use super::lists::or_bad_filter;
use super::widgets::{hidden, task_link, task_url, time_field};
use crate::admin::{AppHandle, ChainQuery, Result};
use crate::paths::with_query;
use crate::web::http::extract::{Query, TaskId};

/// The size of a task's box, and the distance from one box to the next.
const BOX: (usize, usize) = (190, 54);
const STEP: (usize, usize) = (250, 74);
const MARGIN: usize = 16;
/// How many narrow characters fit in a box.
const LABEL_WIDTH: usize = 21;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<ChainQuery>,
) -> Result<impl IntoResponse> {
    let in_zone = ChainQuery {
        period: query.period.clone(),
        time_zone: Some(cx.zone_name.clone()),
        id: None,
    };
    let url = task_url(&app, &id, "/chain");
    let (status, graph) = or_bad_filter(&cx, app.chain(&id, &in_zone).await, |graph| {
        html! {
            div #chain .stack data-live="3" {
                @if !graph.periods.is_empty() {
                    nav.switch aria-label=(cx.t("Period")) {
                        @for period in &graph.periods {
                            a href=(with_query(&url, [("period", period)])) aria-current=[(graph.period == Some(*period)).then_some("true")] {
                                (cx.format_time(*period, "%m-%d %H:%M"))
                            }
                        }
                    }
                }
                section.card {
                    header {
                        h2 { @if graph.period.is_some() { (cx.t("Period")) " " (cx.time(graph.period)) } @else { (cx.t("Current state")) } }
                        @if graph.is_truncated { small { (cx.t("The chain has more tasks. These are the nearest.")) } }
                    }
                    div.scroll tabindex="0" { (drawing(&cx, &app, &graph, &id)) }
                }
            }
        }
    })?;
    let content = html! {
        header.title { h1 { (cx.t("Chain")) " · " (task_link(&app, &id)) } }
        form.filters role="search" {
            (time_field(&cx, cx.t("Period at or before"), "period", &query.period))
            @if query.id.is_some() { (hidden(&[("id", &id)])) }
            button { (cx.t("Show")) }
        }
        (graph)
    };
    Ok((
        status,
        layout::app_page(&cx, &app, "/tasks", &format!("{} · {id}", cx.t("Chain")), content),
    ))
}

/// The top left corner of each box. A level is a column, in which tasks follow the order of their
/// parents, so that few lines cross.
fn positions(nodes: &[Node]) -> HashMap<&str, (usize, usize)> {
    let mut positions = HashMap::<_, (usize, usize)>::new();
    let levels = Vec::from_iter(nodes.chunk_by(|a, b| a.level == b.level));
    let max_rows = levels.iter().map(|level| level.len()).max().unwrap_or(0);
    for level in levels {
        let mut level = Vec::from_iter(level);
        level.sort_by_key(|node| {
            let above =
                node.parents.iter().filter_map(|parent| Some(positions.get(parent.as_str())?.1));
            above.sum::<usize>() / node.parents.len().max(1)
        });
        // Short columns are centred, unless that would put them far below the top.
        let top = MARGIN + (max_rows - level.len()).min(6) * STEP.1 / 2;
        for (row, node) in level.into_iter().enumerate() {
            positions.insert(node.id.as_str(), (MARGIN + node.level * STEP.0, top + row * STEP.1));
        }
    }
    positions
}

fn drawing(cx: &PageContext, app: &AppHandle, graph: &ChainGraph, focus: &str) -> Markup {
    let positions = positions(&graph.nodes);
    let width = positions.values().map(|(x, _)| x + BOX.0 + MARGIN).max().unwrap_or(0);
    let height = positions.values().map(|(_, y)| y + BOX.1 + MARGIN).max().unwrap_or(0);
    let line = |parent: &str, child: &str| {
        let ((x1, y1), (x2, y2)) = (positions[parent], positions[child]);
        let (x1, y1, y2) = (x1 + BOX.0, y1 + BOX.1 / 2, y2 + BOX.1 / 2);
        // A line that passes a column bends upwards, so that it does not seem to end at a box there.
        let bend = if x2 > x1 + STEP.0 { STEP.1 as isize * 3 / 4 } else { 0 };
        format!(
            "M{x1} {y1}C{} {} {} {} {x2} {y2}m-7 -4l7 4l-7 4",
            x1 + 36,
            y1 as isize - bend,
            x2 as isize - 36,
            y2 as isize - bend
        )
    };
    html! {
        svg.graph width=(width) height=(height) {
            @for node in &graph.nodes { @for parent in &node.parents { path d=(line(parent, &node.id)) {} } }
            @for node in &graph.nodes {
                @let (x, y) = positions[node.id.as_str()];
                @let (tone, state) = cx.node_state(node.state);
                a.(tone) href=(task_url(app, &node.id, "")) data-task=(node.id) aria-current=[(node.id == focus).then_some("true")] {
                    title { (node.id) }
                    rect x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="8" {}
                    text.id x=(x + 12) y=(y + 22) { (label(&node.id)) }
                    text.state x=(x + 12) y=(y + 42) {
                        (state) @if let Some(time) = node.planned_at { " · " (cx.format_time(time, "%m-%d %H:%M")) }
                    }
                }
            }
        }
    }
}

fn label(id: &str) -> String {
    let mut width = 0;
    let fits = |c: &char| {
        width += if c.is_ascii() && !"mwMW".contains(*c) { 1 } else { 2 };
        width <= LABEL_WIDTH
    };
    let start = String::from_iter(id.chars().take_while(fits));
    if start == id { start } else { start + "…" }
}
