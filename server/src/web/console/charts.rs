//! The overview's charts. They are SVG that stretches to any width. Their labels are HTML, so that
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

const HEIGHT: f64 = 100.0;
/// The lateness axis, in milliseconds. The marks are evenly spaced, so that one very late run does
/// not flatten the rest.
const LATENESS_MARKS: [u64; 9] = [0, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000, 86_400_000];
const PERCENTILES: [(f64, Tone); 3] = [(99.0, Tone::Bad), (95.0, Tone::Warn), (50.0, Tone::Busy)];

type Series = [(Timestamp, Stat)];

pub fn runs(cx: &PageContext, series: &Series) -> Markup {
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
    chart(cx, cx.t("Runs"), &legend, [top, top / 2].map(count).into(), series, marks, tooltip)
}

pub fn lateness(cx: &PageContext, series: &Series) -> Markup {
    let millis = |stat: &Stat, percent| {
        stat.lateness_percentile(percent).map(|lateness| lateness.as_millis() as u64)
    };
    let worst = series.iter().filter_map(|(_, stat)| millis(stat, 99.0)).max().unwrap_or(0);
    let top_mark =
        LATENESS_MARKS.iter().position(|mark| *mark >= worst).unwrap_or(LATENESS_MARKS.len() - 1);
    let marks = &LATENESS_MARKS[..=top_mark.max(2)];
    let height_of = |millis: u64| {
        let fractions = marks
            .iter()
            .zip(&marks[1..])
            .map(|(&low, &high)| (millis.clamp(low, high) - low) as f64 / (high - low) as f64);
        fractions.sum::<f64>() / (marks.len() - 1) as f64 * HEIGHT
    };
    let scale = marks[1..].iter().rev().map(|mark| roughly(Duration::from_millis(*mark))).collect();
    let line = |percent| {
        let mut path = String::new();
        let mut pen_is_down = false;
        for (index, (_, stat)) in series.iter().enumerate() {
            let y = millis(stat, percent).map(|lateness| HEIGHT - height_of(lateness));
            if let Some(y) = y {
                let command = if pen_is_down { 'L' } else { 'M' };
                // With round caps, `h0` makes a point visible even if it has no neighbours.
                let _ = write!(path, "{command}{index}.5 {y:.1}h0");
            }
            pen_is_down = y.is_some();
        }
        path
    };
    let marks = html! { @for (percent, tone) in PERCENTILES { path.(tone) d=(line(percent)) {} } };
    let legend = [(Tone::Busy, "p50"), (Tone::Warn, "p95"), (Tone::Bad, "p99")];
    let tooltip = |stat: &Stat| {
        let describe = |(percent, _): &(f64, Tone)| {
            format!("p{percent} {}", format_duration(stat.lateness_percentile(*percent)))
        };
        PERCENTILES.iter().rev().map(describe).collect::<Vec<_>>().join(", ")
    };
    chart(cx, cx.t("Lateness"), &legend, scale, series, marks, tooltip)
}

fn chart(
    cx: &PageContext,
    title: &str,
    legend: &[(Tone, &str)],
    scale: Vec<String>,
    series: &Series,
    marks: Markup,
    tooltip: impl Fn(&Stat) -> String,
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
                        rect.tip x=(index) width="1" height=(HEIGHT) { title { (cx.format_time(*at, format)) ": " (tooltip(stat)) } }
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
