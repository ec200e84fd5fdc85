//! A task's latest rounds, each with a timeline of its shards and attempts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};
use taskbell_backends::store::admin::TaskDetail;
use taskbell_core::duration::roughly;
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::run::{Origin, Run, Step};
use taskbell_core::task::State;
use taskbell_core::{say, time};

use super::history::{details, duration};
use super::task::task_form;
use super::viewer::Viewer;
use super::widgets::{Tone, button, hidden, length, nothing, numeric, query_url, table};
use crate::admin::AppDesk;
use crate::admin::roles::Role;

const ROUNDS_SHOWN: usize = 12;

/// Also something that befell the task between rounds, as its one entry.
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
    part: (Option<Step>, u32),
    span: [Timestamp; 2],
    look: (Tone, &'static str),
}

pub fn card(v: &Viewer, app: &AppDesk, detail: &TaskDetail) -> Markup {
    let TaskDetail { situation, older, earlier_task_until, .. } = detail;
    let mut rounds = rounds_of(detail.own_runs(), &situation.history);
    // The history was cut somewhere in the last one.
    let is_cut = older.is_some() && rounds.len() == 1;
    rounds.truncate(ROUNDS_SHOWN.min(rounds.len() - usize::from(older.is_some() && !is_cut)));
    let id = &situation.task.id;
    html! {
        section.card {
            header {
                h2 { (v.t("Rounds")) }
                a href=(query_url(app, "/history", [("task", id)])) { (v.t("Every attempt")) }
            }
            @if rounds.is_empty() { (nothing(v.t("It has not run yet."))) }
            @if let Some(until) = earlier_task_until {
                (nothing(&v.say(&say!(
                    "A deleted task had this id. Its attempts, up to {time}, are only in the history.",
                    time = v.clock(*until, "%Y-%m-%d %H:%M:%S")
                ))))
            }
            @for (place, round) in rounds.iter().enumerate() {
                @let bars = round.bars(v, situation.snapshot.at.now);
                @let has_failed = round.outcome().is_some_and(|it| it.is_failure() || it == Outcome::Cancelled);
                details.round #{ "round-" (round.key()) } open[place == 0] {
                    summary { (round.summary(v, &bars, is_cut)) }
                    div.stack hidden[bars.is_empty() && round.entries.is_empty()] {
                        @if is_cut { p.quiet { (v.t("This round has more attempts than are shown here.")) } }
                        (timeline(v, &bars))
                        @if !round.entries.is_empty() { (attempts(v, &round.entries)) }
                        @if (has_failed || is_cut) && round.id.is_some() && app.may(Role::Operator) {
                            (task_form(v, app, situation, html! {
                                (hidden(&[("round", &round.number.to_string())]))
                                (button("rerun", v.t("Rerun what failed")))
                            }))
                        }
                    }
                }
            }
        }
    }
}

fn rounds_of<'a>(open_runs: &'a [Run], history: &'a [Entry]) -> Vec<Round<'a>> {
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

    /// None while it is open.
    fn outcome(&self) -> Option<Outcome> {
        let endings =
            self.entries.iter().filter(|entry| entry.retry_at.is_none()).map(|it| it.outcome);
        let gravity = |outcome: &Outcome| match outcome {
            Outcome::Skipped => 0,
            Outcome::Succeeded => 1,
            Outcome::Cancelled => 2,
            _ => 3,
        };
        let last = self.entries.first().map(|entry| entry.outcome);
        endings.max_by_key(gravity).or(last).filter(|_| self.open_runs.is_empty())
    }

    fn bars(&self, v: &Viewer, now: Timestamp) -> Vec<Bar> {
        let ended = self.entries.iter().filter_map(|entry| {
            let span = [entry.holder.as_ref()?.started_at, entry.ended_at];
            Some(Bar { part: (entry.step, entry.shard), span, look: v.outcome(entry.outcome) })
        });
        let running = self.open_runs.iter().filter_map(|run| {
            let span = [run.holder.as_ref()?.started_at, now];
            let step = Some(run.step).filter(|step| matches!(step, Step::Before | Step::After));
            Some(Bar { part: (step, run.key.shard), span, look: v.state(State::Running) })
        });
        ended.chain(running).collect()
    }

    fn summary(&self, v: &Viewer, bars: &[Bar], is_cut: bool) -> Markup {
        html! {
            strong { @if self.id.is_some() { "#" (self.number) } }
            span {
                @match self.outcome() {
                    // What is cut off may have failed.
                    Some(Outcome::Succeeded) if is_cut => {}
                    Some(outcome) => (v.outcome_badge(outcome)),
                    None => (v.run_badge(self.open_runs[0].state)),
                }
            }
            (v.time(self.scheduled_at.or(self.entries.first().map(|entry| entry.ended_at))))
            span.quiet { @if let Some(origin) = self.origin.and_then(|it| v.origin(it)) { (origin) } }
            span.quiet.end { @if let Some([from, until]) = extent(bars) { (roughly(time::between(from, until))) } }
        }
    }
}

fn extent(bars: &[Bar]) -> Option<[Timestamp; 2]> {
    Some([bars.iter().map(|bar| bar.span[0]).min()?, bars.iter().map(|bar| bar.span[1]).max()?])
}

fn timeline(v: &Viewer, bars: &[Bar]) -> Markup {
    const THINNEST: f64 = 0.8;
    let Some([from, until]) = extent(bars) else { return html! {} };
    let whole = time::between(from, until).as_secs_f64().max(0.001);
    let share = |from, until| time::between(from, until).as_secs_f64() / whole * (100.0 - THINNEST);
    let mut lanes = BTreeMap::<_, Vec<&Bar>>::new();
    for bar in bars {
        let (step, shard) = bar.part;
        lanes
            .entry((step != Some(Step::Before), step == Some(Step::After), shard))
            .or_default()
            .push(bar);
    }
    html! {
        div.timeline {
            @for lane in lanes.values() {
                span { (v.part(lane[0].part.0, lane[0].part.1)) }
                svg role="img" aria-label=(lane[0].look.1) {
                    @for Bar { span: [start, end], look: (tone, label), .. } in lane {
                        rect.(tone) x=(format!("{:.2}%", share(from, *start))) height="100%" rx="2"
                            width=(format!("{:.2}%", share(*start, *end) + THINNEST)) {
                            title { (label) ", " (roughly(time::between(*start, *end))) }
                        }
                    }
                }
            }
            div.ticks { span { (v.clock(from, "%H:%M:%S%.3f")) } span { (v.clock(until, "%H:%M:%S%.3f")) } }
        }
    }
}

fn attempts(v: &Viewer, entries: &[&Entry]) -> Markup {
    let rows = html! {
        @for entry in entries.iter().rev() {
            tr {
                td.tight {
                    @if entry.attempt > 0 {
                        (v.part(entry.step, entry.shard))
                        small { (v.say(&say!("attempt {attempt}", attempt = entry.attempt))) }
                    }
                }
                td { (v.outcome_badge(entry.outcome)) }
                td.number { (length(duration(entry))) }
                td.details { (details(v, entry)) }
            }
        }
    };
    table(&[v.t("Run"), v.t("Outcome"), &numeric(v.t("Took")), v.t("Details")], rows)
}
