//! A task's steps and unread signals, and the form that sends a signal.

use axum::response::IntoResponse;
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_backends::store::admin::{
    Excerpt, RunSteps, STEPS_PER_PAGE, StepStatus, StepSummary, TaskSteps,
};
use taskbell_core::admin::why::Situation;
use taskbell_core::operation::{Operation, Precondition};
use taskbell_core::run::step::{StepKind, Suspension};
use taskbell_core::say;

use super::context::PageContext;
use super::forms::{Form, go_back};
use super::layout;
use super::task_actions::revision_of;
use super::widgets::{Tone, badge, empty_message, field, form, hidden, table, task_link, task_url};
use crate::admin::{AppHandle, Result, StepsQuery, non_blank};
use crate::paths::with_query;
use crate::web::http::extract::{Query, TaskId};

/// Shows the steps that the task's page leaves out, and whole values.
pub async fn page(
    cx: PageContext,
    app: AppHandle,
    TaskId(id): TaskId,
    Query(query): Query<StepsQuery>,
) -> Result<Markup> {
    let steps = app.steps(&id, &query).await?;
    let content = html! {
        header.title { h1 { (task_link(&app, &id)) } }
        form.filters method="get" action=(task_url(&app, &id, "/steps")) {
            @if let Some(id) = &query.id { (hidden(&[("id", id)])) }
            (field(cx.t("Round"), html! { input type="number" name="round" min="0" value=[query.round]; }))
            (field(cx.t("Shard"), html! { input type="number" name="shard" min="0" value=[query.shard]; }))
            button { (cx.t("Show steps")) }
        }
        @if steps.runs.is_empty() && steps.signals.is_empty() {
            section.card { (empty_message(cx.t("No steps or unread signals were found."))) }
        }
        (cards(&cx, &app, &id, &steps))
    };
    Ok(layout::app_page(&cx, &app, "/tasks", &id, content))
}

pub fn cards(cx: &PageContext, app: &AppHandle, id: &str, steps: &TaskSteps) -> Markup {
    let url = |query: StepsQuery| with_query(&task_url(app, id, "/steps"), query);
    let signals = html! {
        @for signal in &steps.signals {
            @let whole = url(StepsQuery { name: Some(signal.name.clone()), ..StepsQuery::default() });
            tr {
                td.name { code { (signal.name) } }
                td { (cx.time(signal.sent_at)) }
                td.details.wide { (value(cx, &signal.data, &whole)) }
            }
        }
    };
    html! {
        @if !steps.runs.is_empty() {
            section #steps .card {
                header { h2 { (cx.t("Steps")) } a href=(url(StepsQuery::default())) { (cx.t("Other runs")) } }
                @for run in &steps.runs { (run_steps(cx, run, &url)) }
                @if steps.has_more_runs { (empty_message(cx.t("More runs of this round have steps."))) }
            }
        }
        @if !steps.signals.is_empty() {
            section #signals .card {
                header { h2 { (cx.t("Unread signals")) } }
                (table(&[cx.t("Signal"), cx.t("Sent"), cx.t("Data")], signals))
                @if steps.has_more_signals { (empty_message(cx.t("More signals are unread."))) }
            }
        }
    }
}

fn run_steps(cx: &PageContext, page: &RunSteps, url: &impl Fn(StepsQuery) -> String) -> Markup {
    let RunSteps { run, from, total, steps } = page;
    let of_run = StepsQuery {
        round: Some(run.round),
        shard: run.phase.is_none().then_some(run.shard),
        phase: run.phase.map(|phase| phase.as_str().into()),
        ..StepsQuery::default()
    };
    let page_url = |from| url(StepsQuery { from: Some(from), ..of_run.clone() });
    let end = from + steps.len();
    let rows = html! {
        @for step in steps {
            @let whole = url(StepsQuery { name: Some(step.name.clone()), ..of_run.clone() });
            tr {
                td.name { code { (step.name) } small { (kind(cx, step.kind)) } }
                td { (status(cx, step)) small { (cx.say(&say!("attempt {attempt}", attempt = step.attempt))) } }
                td { (times(cx, step)) }
                td.details {
                    @if let Some(signal) = step.signal.as_ref().filter(|signal| **signal != step.name) { code { (signal) } }
                    (value(cx, &step.value, &whole))
                }
            }
        }
    };
    html! {
        div.run {
            p {
                strong { "#" (run.round) } span { (cx.part(run.phase, run.shard)) }
                @if !run.is_open { span.quiet { (cx.t("This run has ended.")) } }
                @if steps.len() < *total { span.quiet { (from + 1) "–" (end) " / " (total) } }
                @if *from > 0 { a href=(page_url(from.saturating_sub(STEPS_PER_PAGE))) { (cx.t("Earlier steps")) } }
                @if end < *total { a href=(page_url(end)) { (cx.t("Later steps")) } }
            }
        }
        (table(&[cx.t("Step"), cx.t("State"), cx.t("Time"), cx.t("Value")], rows))
    }
}

fn kind(cx: &PageContext, kind: StepKind) -> &'static str {
    match kind {
        StepKind::Step => "",
        StepKind::Once => cx.t("At most once"),
        StepKind::Delay => cx.t("Delay"),
        StepKind::Signal => cx.t("Signal"),
    }
}

fn status(cx: &PageContext, step: &StepSummary) -> Markup {
    match (step.status, step.kind) {
        (StepStatus::Done, _) => badge(Tone::Good, cx.t("Done")),
        (StepStatus::Waiting, _) => badge(Tone::Quiet, cx.t("Waiting")),
        (StepStatus::TimedOut, _) => badge(Tone::Warn, cx.t("Timed out")),
        (StepStatus::Started, StepKind::Once) => badge(Tone::Warn, cx.t("Started, no value")),
        (StepStatus::Started, _) => badge(Tone::Quiet, cx.t("Not ended")),
    }
}

/// Its start, and its end or the time that it waits for.
fn times(cx: &PageContext, step: &StepSummary) -> Markup {
    html! {
        @if let Some(start) = step.started_at { div { (cx.time(start)) } }
        @if let Some(end) = step.ended_at.or(step.until) {
            div { @if step.started_at.is_some() { "→ " } (cx.time(end)) }
        }
    }
}

fn value(cx: &PageContext, value: &Option<Excerpt>, whole_url: &str) -> Markup {
    html! {
        @if let Some(Excerpt { text, is_whole }) = value {
            pre tabindex="0" { (text) @if !is_whole { "…" } }
            @if !is_whole { a href=(whole_url) { (cx.t("Whole value")) } }
        }
    }
}

/// What a suspended run waits for, and until when.
pub fn suspension(cx: &PageContext, Suspension { name, signals, until }: &Suspension) -> Markup {
    html! {
        span {
            @if signals.is_empty() { (cx.t("Delay")) " " code { (name) } } @else { (cx.t("Signal")) }
            @for (index, signal) in signals.iter().enumerate() { @if index > 0 { " /" } " " code { (signal) } }
        }
        span.quiet { "→ " (cx.time(*until)) }
    }
}

pub fn signal_form(cx: &PageContext, app: &AppHandle, situation: &Situation, name: &str) -> Markup {
    let fields = html! {
        (hidden(&[("revision", &revision_of(situation))]))
        div.stack {
            (field(cx.t("Signal"), html! { input name="signal" value=(name) required spellcheck="false" autocapitalize="off"; }))
            (field(cx.t("Its data (JSON, optional)"), html! { textarea name="signal_data" rows="2" spellcheck="false" {} }))
            button { (cx.t("Send the signal")) }
        }
    };
    form(cx, &task_url(app, &situation.task.id, "/signals"), fields)
}

#[derive(Deserialize)]
pub struct SignalForm {
    signal: String,
    signal_data: Option<String>,
    revision: Option<String>,
    back: String,
}

pub async fn send_signal(
    cx: PageContext,
    app: AppHandle,
    TaskId(task): TaskId,
    Form(form): Form<SignalForm>,
) -> Result<impl IntoResponse> {
    let name = form.signal.trim();
    let data = non_blank(&form.signal_data).map(Into::into);
    let seen = Precondition { revision: form.revision, round: None };
    app.operate(Operation::Signal { task, name: name.into(), data }, &seen).await?;
    cx.notify(&cx.say(&say!("The signal {name} was sent.", name = name)));
    Ok(go_back(&cx, &form.back))
}
