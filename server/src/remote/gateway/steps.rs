//! The messages with which a worker reads and stores steps, and waits.

use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use taskbell::Stop;
use taskbell::remote::RemoteSteps;
use taskbell_core::rules::Waited;
use taskbell_core::run::step::{Step, StepError, StepKind, StepState, Suspension, Wait};

use super::error::{ErrorCode, GatewayError};
use super::message::{CheckWait, StoreStep, to_body};
use super::paging::paged;
use crate::web::api::dto::RawJson;

#[derive(Serialize)]
struct Page<'a> {
    steps: Vec<Entry<'a>>,
    next: Option<usize>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    kind: StepKind,
    state: StepState,
    value: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct WaitReply<'a> {
    value: Option<&'a RawValue>,
    suspend: Option<&'a Suspension>,
}

pub async fn page(steps: RemoteSteps, from: usize) -> Result<RawJson, GatewayError> {
    let (steps, next) = paged(steps.stored().await?, from, |step| {
        let Step { name, kind, state, .. } = step;
        let entry = value_of(step).map(|value| Entry { name, kind: *kind, state: *state, value });
        (entry, name.len() + step.value.as_deref().map_or(0, str::len))
    });
    Ok(to_body(Page { steps: steps.into_iter().collect::<Result<_, _>>()?, next }))
}

pub async fn store(steps: RemoteSteps, message: StoreStep) -> Result<(), GatewayError> {
    let StoreStep { name, kind, state, value, commits, .. } = message;
    let step = match (kind, state) {
        (StepKind::Once, StepState::Started) => Step::started(&name, kind),
        (StepKind::Step | StepKind::Once, StepState::Done) => {
            Step::done(&name, kind, Some(value.as_deref().map_or("null", RawValue::get).into()))
        }
        _ => {
            let cause = "kind: expected step or once, and only once can be started";
            return Err(ErrorCode::Invalid.because(cause));
        }
    };
    Ok(steps.store(step, commits).await?)
}

pub async fn wait(steps: RemoteSteps, message: CheckWait) -> Result<RawJson, GatewayError> {
    let duration = Duration::from_millis(message.wait_ms);
    let wait = match message.kind {
        StepKind::Delay => Wait::delay(&message.name, duration),
        StepKind::Signal => Wait::for_signal(&message.name, duration),
        _ => return Err(ErrorCode::Invalid.because("kind: expected delay or signal")),
    };
    Ok(to_body(match &steps.check_wait(&wait).await? {
        Waited::Done(step) => WaitReply { value: value_of(step)?, suspend: None },
        Waited::Suspended(suspension) => WaitReply { value: None, suspend: Some(suspension) },
    }))
}

/// A value may have been edited by SQL.
fn value_of(step: &Step) -> Result<Option<&RawValue>, Stop> {
    step.value.as_deref().map(serde_json::from_str).transpose().map_err(|error| {
        Stop::give_up(StepError::new(&step.name, format!("its stored value is not JSON: {error}")))
    })
}
