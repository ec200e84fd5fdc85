//! The charts of an app or a type. They are SVG that stretches to any width. Their labels are HTML, so that
//! the text does not stretch.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use taskbell_core::admin::stats::Stat;
use taskbell_core::duration::roughly;
use taskbell_core::{say, time};

use super::context::PageContext;
use super::widgets::{Tone, count, format_duration};
use crate::admin::Span;
use crate::paths::with_query;

const HEIGHT: f64 = 100.0;
/// The axis of durations, in milliseconds. The marks are evenly spaced, so that one very late run does
/// not flatten the rest.
const DURATION_MARKS: [u64; 9] = [0, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000, 86_400_000];

type Series = [(Timestamp, Stat)];
/// A line's label, its colour, and its value in an interval.
type Line = (&'static str, Tone, fn(&Stat) -> Option<Duration>);

pub fn total(series: &Series) -> Stat {
    let mut total = Stat::default();
    for (_, stat) in series {
        total.merge(stat);
    }
    total
}

/// `path` is the page's own, or empty.
pub fn span_switch(cx: &PageContext, span: Span, path: &str) -> Markup {
    let spans = [
        (Span::Hour, "1h", cx.t("Hour")),
        (Span::Day, "24h", cx.t("Day")),
        (Span::Week, "7d", cx.t("Week")),
    ];
    html! {
        nav.switch aria-label=(cx.t("Time span")) {
            @for (choice, word, label) in spans {
                a href=(with_query(path, [("span", word)])) aria-current=[(choice == span).then_some("true")] { (label) }
            }
        }
    }
}

/// `url` gives the address of the attempts in the interval that starts at a time.
pub fn runs(cx: &PageContext, series: &Series, url: impl Fn(Timestamp) -> String) -> Markup {
    let parts = |stat: &Stat| {
        let retried = stat.failed_attempts.saturating_sub(stat.failed);
        [(stat.failed, Tone::Bad), (retried, Tone::Warn), (stat.succeeded, Tone::Good)]
    };
    let total = |stat: &Stat| parts(stat).iter().map(|(count, _)| count).sum();
    let top = round_up(series.iter().map(|(_, stat)| total(stat)).max().unwrap_or(0));
    let bars = series.iter().enumerate().flat_map(|(index, (_, stat))| {
        parts(stat).into_iter().filter(|(count, _)| *count > 0).scan(
            HEIGHT,
            move |base, (count, tone)| {
                // A minimum height keeps one failure among thousands of runs visible.
                let height = (count as f64 / top as f64 * HEIGHT).max(1.5);
                *base -= height;
                Some((index as f64 + 0.12, *base, height, tone))
            },
        )
    });
    let marks = html! {
        @for (x, y, height, tone) in bars {
            rect.(tone) x=(format!("{x:.2}")) y=(format!("{y:.2}")) width="0.76" height=(format!("{height:.2}")) {}
        }
    };
    let legend = [
        (Tone::Good, cx.t("Succeeded")),
        (Tone::Warn, cx.t("Retried")),
        (Tone::Bad, cx.t("Failed")),
    ];
    let tooltip = |stat: &Stat| {
        let [(failed, _), (retried, _), (succeeded, _)] = parts(stat);
        cx.say(&say!(
            "{succeeded} succeeded, {retried} retried, {failed} failed",
            succeeded = succeeded,
            retried = retried,
            failed = failed
        ))
    };
    chart(cx, cx.t("Runs"), &legend, [top, top / 2].map(count).into(), series, marks, |at, stat| {
        (url(at), tooltip(stat))
    })
}

pub fn lateness(cx: &PageContext, series: &Series, url: impl Fn(Timestamp) -> String) -> Markup {
    let lines: [Line; 3] = [
        ("p50", Tone::Busy, |stat| stat.lateness_percentile(50.0)),
        ("p95", Tone::Warn, |stat| stat.lateness_percentile(95.0)),
        ("p99", Tone::Bad, |stat| stat.lateness_percentile(99.0)),
    ];
    line_chart(cx, cx.t("Lateness"), &lines, series, url)
}

pub fn durations(cx: &PageContext, series: &Series, url: impl Fn(Timestamp) -> String) -> Markup {
    let lines: [Line; 2] = [
        (cx.t("Mean time"), Tone::Busy, Stat::mean_duration),
        (cx.t("Longest"), Tone::Warn, Stat::max_duration),
    ];
    line_chart(cx, cx.t("Duration"), &lines, series, url)
}

fn line_chart(
    cx: &PageContext,
    title: &str,
    lines: &[Line],
    series: &Series,
    url: impl Fn(Timestamp) -> String,
) -> Markup {
    let millis =
        |stat: &Stat, (.., value): &Line| value(stat).map(|value| value.as_millis() as u64);
    let worst = series
        .iter()
        .flat_map(|(_, stat)| lines.iter().filter_map(|line| millis(stat, line)))
        .max()
        .unwrap_or(0);
    let top_mark =
        DURATION_MARKS.iter().position(|mark| *mark >= worst).unwrap_or(DURATION_MARKS.len() - 1);
    let marks = &DURATION_MARKS[..=top_mark.max(2)];
    let height_of = |millis: u64| {
        let fractions = marks
            .iter()
            .zip(&marks[1..])
            .map(|(&low, &high)| (millis.clamp(low, high) - low) as f64 / (high - low) as f64);
        fractions.sum::<f64>() / (marks.len() - 1) as f64 * HEIGHT
    };
    let scale = marks[1..].iter().rev().map(|mark| roughly(Duration::from_millis(*mark))).collect();
    let path_of = |line: &Line| {
        let mut path = String::new();
        let mut pen_is_down = false;
        for (index, (_, stat)) in series.iter().enumerate() {
            let y = millis(stat, line).map(|value| HEIGHT - height_of(value));
            if let Some(y) = y {
                let command = if pen_is_down { 'L' } else { 'M' };
                // With round caps, `h0` makes a point visible even if it has no neighbours.
                let _ = write!(path, "{command}{index}.5 {y:.1}h0");
            }
            pen_is_down = y.is_some();
        }
        path
    };
    let marks = html! { @for line in lines.iter().rev() { path.(line.1) d=(path_of(line)) {} } };
    let legend = Vec::from_iter(lines.iter().map(|(label, tone, _)| (*tone, *label)));
    let tooltip = |stat: &Stat| {
        let describe =
            |(label, _, value): &Line| format!("{label} {}", format_duration(value(stat)));
        Vec::from_iter(lines.iter().map(describe)).join(", ")
    };
    chart(cx, title, &legend, scale, series, marks, |at, stat| (url(at), tooltip(stat)))
}

fn chart(
    cx: &PageContext,
    title: &str,
    legend: &[(Tone, &str)],
    scale: Vec<String>,
    series: &Series,
    marks: Markup,
    url_and_tooltip: impl Fn(Timestamp, &Stat) -> (String, String),
) -> Markup {
    let ticks = [0, series.len() / 2, series.len().saturating_sub(1)];
    let ticks: Vec<_> = ticks.into_iter().filter_map(|index| Some(series.get(index)?.0)).collect();
    let spans_days =
        matches!(ticks[..], [first, .., last] if time::between(first, last).as_secs() > 7200);
    let format = if spans_days { "%m-%d %H:%M" } else { "%H:%M" };
    html! {
        section.card.chart {
            header {
                h2 { (title) }
                ul.legend { @for (tone, label) in legend { li.(tone) { (label) } } }
            }
            div.plot {
                div.scale aria-hidden="true" { @for label in &scale { span { (label) } } span { "0" } }
                svg viewBox={ "0 0 " (series.len().max(1)) " " (HEIGHT) } preserveAspectRatio="none"
                    role="img" aria-label=(title) {
                    @for y in (0..=scale.len()).map(|line| HEIGHT * line as f64 / scale.len() as f64) { line x1="0" x2=(series.len()) y1=(y) y2=(y) {} }
                    (marks)
                    @for (index, (at, stat)) in series.iter().enumerate() {
                        @let (url, tooltip) = url_and_tooltip(*at, stat);
                        a href=[(*stat != Stat::default()).then_some(url)] tabindex="-1" {
                            rect.tip x=(index) width="1" height=(HEIGHT) { title { (cx.format_time(*at, format)) ": " (tooltip) } }
                        }
                    }
                }
                div.ticks aria-hidden="true" { @for at in ticks { span { (cx.format_time(at, format)) } } }
            }
        }
    }
}

/// Rounds up to a number for the top of an axis, whose half is also a round number.
fn round_up(value: u64) -> u64 {
    let power = 10u64.pow(value.max(1).ilog10());
    let mut candidates = [2, 4, 6, 8, 10].into_iter().map(|digit| digit * power);
    candidates.find(|round| *round >= value).unwrap_or(value)
}
