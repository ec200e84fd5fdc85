//! `taskbell task steps` and `taskbell task signal`.

use anyhow::Result;
use axum::http::Method;
use taskbell_backends::store::admin::StepStatus;
use taskbell_core::run::step::StepKind;

use super::json_flag;
use crate::admin::StepsQuery;
use crate::cli::api_client::ApiClient;
use crate::cli::terminal::{self, or_dash};
use crate::escape::escape_json;
use crate::paths::{task_path, with_query};
use crate::web::api::dto::{RawJson, RunStepView, RunStepsView, SignalBody, SignalView, StepsView};

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// Show only the steps and signals with this name, with their whole values
    name: Option<String>,
    /// The round [default: the open one if it has steps, or else the last that had any]
    #[arg(long, value_name = "N")]
    round: Option<u32>,
    /// Only this shard
    #[arg(long, value_name = "N")]
    shard: Option<u32>,
    /// Only the before-round or after-round handler
    #[arg(long, value_parser = ["before", "after"], conflicts_with = "shard")]
    phase: Option<String>,
    /// Start at this position, from 0 [default: show the last steps]
    #[arg(long, value_name = "N")]
    from: Option<usize>,
}

#[derive(clap::Args)]
pub struct SignalArgs {
    id: String,
    /// The name that the handler waits for
    name: String,
    /// What the handler gets [default: {}]
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    data: Option<String>,
}

pub async fn signal(client: &ApiClient, SignalArgs { id, name, data }: SignalArgs) -> Result<()> {
    let done = format!("signal {name} sent");
    let body = SignalBody { name, data: json_flag("--data", data)? };
    client.change(&id, &done, Method::POST, &task_path(&id, "/signals"), &body).await
}

pub async fn run(client: &ApiClient, args: Args) -> Result<()> {
    let Args { id, name, round, shard, phase, from } = args;
    let shows_whole = name.is_some();
    let query = StepsQuery { round, shard, phase, name, from, id: None };
    let answer = client.get(&with_query(&task_path(&id, "/steps"), query)).await?;
    let shown = client.show(&answer, |view: &StepsView| {
        if view.runs.is_empty() && view.signals.is_empty() {
            terminal::note("no steps or unread signals were found");
        }
        print(view, shows_whole, false)
    });
    shown.map(drop)
}

/// Prints a table for each run and one for the signals, with blank lines between them and, if
/// `follows_text`, before them.
pub fn print(view: &StepsView, shows_whole: bool, mut follows_text: bool) -> Result<()> {
    let mut heading = |text: &str| {
        if std::mem::replace(&mut follows_text, true) {
            terminal::line("")?;
        }
        terminal::line(text)
    };
    let value = |whole: &Option<RawJson>, start: &Option<String>| match (whole, start) {
        (Some(json), _) if shows_whole => escape_json(json.get()),
        (Some(json), _) => terminal::excerpt(json.get()),
        (None, start) => or_dash(start.as_deref().map(terminal::excerpt)),
    };
    for run in &view.runs {
        heading(&title(run))?;
        let row = |step: &RunStepView| {
            // A stored `null` is read as no value.
            let has_value = step.state == StepStatus::Done && step.kind != StepKind::Delay;
            let is_null = has_value && step.value.is_none() && step.excerpt.is_none();
            [
                step.name.clone(),
                step.kind.as_str().into(),
                state(step),
                step.attempt.to_string(),
                or_dash(step.started_at.map(terminal::time)),
                or_dash(step.ended_at.map(terminal::time)),
                if is_null { "null".into() } else { value(&step.value, &step.excerpt) },
            ]
        };
        let header = ["STEP", "KIND", "STATE", "ATTEMPT", "STARTED", "ENDED", "VALUE"];
        terminal::table(header, run.steps.iter().map(row))?;
    }
    if view.has_more_runs {
        terminal::note("more runs have steps; choose one with `task steps ID --shard N`");
    }
    if !view.signals.is_empty() {
        heading(if view.has_more_signals { "first unread signals:" } else { "unread signals:" })?;
        let row = |signal: &SignalView| {
            let data = value(&signal.data, &signal.excerpt);
            [signal.name.clone(), terminal::time(signal.sent_at), data]
        };
        terminal::table(["SIGNAL", "SENT", "DATA"], view.signals.iter().map(row))?;
    }
    Ok(())
}

fn title(run: &RunStepsView) -> String {
    let RunStepsView { round, from, total, .. } = run;
    let part = match run.phase {
        Some(phase) => format!("{}-round handler", phase.as_str()),
        None => format!("shard {}", run.shard),
    };
    let ended = if run.is_open { "" } else { " (ended)" };
    let range = match run.steps.len() {
        shown if shown < *total => format!(", {shown} of {total} from position {from}"),
        _ => String::new(),
    };
    format!("steps of round {round}, {part}{ended}{range}:")
}

fn state(step: &RunStepView) -> String {
    match (step.state, step.until, &step.signal) {
        (StepStatus::Waiting, Some(until), _) => format!("waiting until {}", terminal::time(until)),
        (StepStatus::Started, None, _) => "started, no value".into(),
        (StepStatus::Done, _, Some(signal)) if *signal != step.name => format!("got {signal}"),
        (state, ..) => state.as_str().into(),
    }
}
