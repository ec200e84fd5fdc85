//! A task's latest rounds, each with a timeline of its shards and attempts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};
use taskbell_backends::store::admin::TaskDetail;
use taskbell_core::duration::roughly;
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::run::{Origin, Phase, Run};
use taskbell_core::task::{State, TaskRow};
use taskbell_core::{say, time};

use super::context::PageContext;
use super::history::{details, duration, outcome};
use super::task_actions::task_form;
use super::widgets::{
    Tone, badge, button, empty_message, format_duration, hidden, numeric, query_url, table,
};
use crate::access::Role;
use crate::admin::AppHandle;

const MAX_ROUNDS_SHOWN: usize = 12;

/// A round and its history entries. An event between rounds is shown as a round with one entry and
/// no id.
struct Round<'a> {
    id: Option<&'a str>,
    number: u32,
    origin: Option<Origin>,
    scheduled_at: Option<Timestamp>,
    /// Newest first.
    entries: Vec<&'a Entry>,
    open_runs: &'a [Run],
}

/// One attempt on the timeline.
struct Bar {
    phase: Option<Phase>,
    shard: u32,
    start: Timestamp,
    end: Timestamp,
    tone: Tone,
    label: &'static str,
}

pub fn card(cx: &PageContext, app: &AppHandle, detail: &TaskDetail) -> Markup {
    let TaskDetail { situation, has_older, earlier_task_until, .. } = detail;
    let mut rounds = group_by_round(detail.own_runs(), &situation.history);
    // If there are older entries, the oldest round here may be incomplete. It is left out, unless
    // it is the only round.
    let is_truncated = *has_older && rounds.len() == 1;
    if *has_older && !is_truncated {
        rounds.pop();
    }
    rounds.truncate(MAX_ROUNDS_SHOWN);
    let id = &situation.task.id;
    html! {
        section.card {
            header {
                h2 { (cx.t("Rounds")) }
                a href=(query_url(app, "/history", [("task", id)])) { (cx.t("Every attempt")) }
            }
            @if rounds.is_empty() { (empty_message(cx.t("It has not run yet."))) }
            @if let Some(until) = earlier_task_until {
                (empty_message(&cx.say(&say!(
                    "A deleted task had this id. Its attempts, up to {time}, are only in the history.",
                    time = cx.format_time(*until, "%Y-%m-%d %H:%M:%S")
                ))))
            }
            @for (index, round) in rounds.iter().enumerate() {
                @let bars = round.bars(cx, situation.snapshot.at.now);
                @let has_failed = round.outcome().is_some_and(|outcome| outcome.is_failure() || outcome == Outcome::Cancelled);
                @let again = rounds[..index].iter().find(|later| later.repeats(round, &situation.task));
                @let mended_by = again.filter(|later| has_failed && later.outcome() == Some(Outcome::Succeeded)).map(|later| later.number);
                details.round #{ "round-" (round.key()) } open[index == 0] {
                    summary { (round.summary(cx, &bars, is_truncated, mended_by)) }
                    div.stack hidden[bars.is_empty() && round.entries.is_empty()] {
                        @if is_truncated { p.quiet { (cx.t("This round has more attempts than are shown here.")) } }
                        (timeline(cx, &bars))
                        @if !round.entries.is_empty() { (attempts(cx, app, &round.entries)) }
                        @if (has_failed || is_truncated) && again.is_none() && round.id.is_some() && app.has_role(Role::Operator) {
                            (task_form(cx, app, situation, html! {
                                (hidden(&[("round", &round.number.to_string())]))
                                (button("rerun", cx.t("Rerun what failed")))
                            }))
                        }
                    }
                }
            }
        }
    }
}

fn group_by_round<'a>(open_runs: &'a [Run], history: &'a [Entry]) -> Vec<Round<'a>> {
    let mut rounds = Vec::from_iter(open_runs.first().map(|run| Round {
        id: Some(&run.round_id),
        number: run.round,
        origin: Some(run.origin),
        scheduled_at: Some(run.scheduled_at),
        entries: Vec::new(),
        open_runs,
    }));
    for entry in history {
        let id = entry.round_id.as_deref();
        match rounds.iter_mut().find(|round| id.is_some() && round.id == id) {
            Some(round) => round.entries.push(entry),
            None => {
                let Entry { round: number, origin, scheduled_at, .. } = *entry;
                rounds.push(Round {
                    id,
                    number,
                    origin,
                    scheduled_at,
                    entries: vec![entry],
                    open_runs: &[],
                });
            }
        }
    }
    rounds
}

impl Round<'_> {
    fn key(&self) -> String {
        self.id.map_or_else(|| self.entries[0].ended_at.as_millisecond().to_string(), str::to_owned)
    }

    /// Whether this round does the work of an earlier one again.
    fn repeats(&self, earlier: &Round, task: &TaskRow) -> bool {
        let data = |round: &Round| round.entries.iter().find_map(|entry| entry.data.clone());
        let runs_once = !task.is_recurring() && !task.has_parents();
        self.id.is_some()
            && (self.scheduled_at == earlier.scheduled_at
                || (runs_once && data(self) == data(earlier)))
    }

    /// The most severe final outcome of the round's runs, or `None` while the round is open.
    fn outcome(&self) -> Option<Outcome> {
        let final_outcomes =
            self.entries.iter().filter(|entry| entry.retry_at.is_none()).map(|entry| entry.outcome);
        let severity = |outcome: &Outcome| match outcome {
            Outcome::Skipped => 0,
            Outcome::Succeeded => 1,
            Outcome::Cancelled => 2,
            _ => 3,
        };
        let last = self.entries.first().map(|entry| entry.outcome);
        final_outcomes.max_by_key(severity).or(last).filter(|_| self.open_runs.is_empty())
    }

    fn bars(&self, cx: &PageContext, now: Timestamp) -> Vec<Bar> {
        let ended = self.entries.iter().filter_map(|entry| {
            let start = entry.holder.as_ref()?.started_at;
            let (tone, label) = cx.outcome(entry.outcome);
            Some(Bar {
                phase: entry.phase,
                shard: entry.shard,
                start,
                end: entry.ended_at,
                tone,
                label,
            })
        });
        let running = self.open_runs.iter().filter_map(|run| {
            let start = run.holder.as_ref()?.started_at;
            let phase =
                Some(run.phase).filter(|phase| matches!(phase, Phase::Before | Phase::After));
            let (tone, label) = cx.state(State::Running);
            Some(Bar { phase, shard: run.key.shard, start, end: now, tone, label })
        });
        ended.chain(running).collect()
    }

    fn summary(
        &self,
        cx: &PageContext,
        bars: &[Bar],
        is_truncated: bool,
        mended_by: Option<u32>,
    ) -> Markup {
        html! {
            strong { @if self.id.is_some() { "#" (self.number) } }
            span {
                @match self.outcome() {
                    // Show no badge, because an attempt that is not loaded may have failed.
                    Some(Outcome::Succeeded) if is_truncated => {}
                    Some(outcome) if mended_by.is_some() => (badge(Tone::Quiet, cx.outcome(outcome).1)),
                    Some(outcome) => (cx.outcome_badge(outcome)),
                    None => (cx.run_badge(self.open_runs[0].state)),
                }
            }
            (cx.time(self.scheduled_at.or(self.entries.first().map(|entry| entry.ended_at))))
            span.quiet { @if let Some(origin) = self.origin.and_then(|origin| cx.origin(origin)) { (origin) } }
            @if let Some(round) = mended_by { (badge(Tone::Good, &cx.say(&say!("Mended by #{round}", round = round)))) }
            span.quiet.end { @if let Some([from, until]) = extent(bars) { (roughly(time::between(from, until))) } }
        }
    }
}

/// The earliest start and the latest end.
fn extent(bars: &[Bar]) -> Option<[Timestamp; 2]> {
    Some([bars.iter().map(|bar| bar.start).min()?, bars.iter().map(|bar| bar.end).max()?])
}

fn timeline(cx: &PageContext, bars: &[Bar]) -> Markup {
    const MIN_WIDTH_PERCENT: f64 = 0.8;
    let Some([from, until]) = extent(bars) else { return html! {} };
    let whole = time::between(from, until).as_secs_f64().max(0.001);
    let share = |from, until| {
        time::between(from, until).as_secs_f64() / whole * (100.0 - MIN_WIDTH_PERCENT)
    };
    let mut rows = BTreeMap::<_, Vec<&Bar>>::new();
    for bar in bars {
        let Bar { phase, shard, .. } = *bar;
        // The key sorts the before phase first, then the shards, and then the after phase.
        rows.entry((phase != Some(Phase::Before), phase == Some(Phase::After), shard))
            .or_default()
            .push(bar);
    }
    html! {
        div.timeline {
            @for row in rows.values() {
                span { (cx.part(row[0].phase, row[0].shard)) }
                svg role="img" aria-label=(row[0].label) {
                    @for Bar { start, end, tone, label, .. } in row {
                        rect.(tone) x=(format!("{:.2}%", share(from, *start))) height="100%" rx="2"
                            width=(format!("{:.2}%", share(*start, *end) + MIN_WIDTH_PERCENT)) {
                            title { (label) ", " (roughly(time::between(*start, *end))) }
                        }
                    }
                }
            }
            div.ticks { span { (cx.format_time(from, "%H:%M:%S%.3f")) } span { (cx.format_time(until, "%H:%M:%S%.3f")) } }
        }
    }
}

fn attempts(cx: &PageContext, app: &AppHandle, entries: &[&Entry]) -> Markup {
    let rows = html! {
        @for entry in entries.iter().rev() {
            tr {
                td.tight {
                    @if entry.attempt > 0 {
                        (cx.part(entry.phase, entry.shard))
                        small { (cx.say(&say!("attempt {attempt}", attempt = entry.attempt))) }
                    }
                }
                td { (outcome(cx, entry)) }
                td.number { (format_duration(duration(entry))) }
                td.details { (details(cx, app, entry)) }
            }
        }
    };
    table(&[cx.t("Run"), cx.t("Outcome"), &numeric(cx.t("Took")), cx.t("Details")], rows)
}
