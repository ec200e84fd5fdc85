//! A request that a service has accepted with 202. The run ends when the service sends a signal.
//!
//! The steps' names have the round's number, because a rerun keeps the steps of the round that
//! failed, and must send the request again.

use std::time::Duration;

use serde_json::value::RawValue;
use taskbell::remote::RemoteSteps;
use taskbell::{Context, Outcome, Stop};
use taskbell_core::limits::RESULT_BYTES;
use taskbell_core::run::step::{Step, StepKind};

const DONE: &str = "done";
const FAILED: &str = "failed";

fn request_step(cx: &Context) -> String {
    format!("request {}", cx.round())
}

/// Whether the service accepted the request of an earlier attempt.
pub async fn is_stored(cx: &Context) -> Result<bool, Stop> {
    let name = request_step(cx);
    Ok(RemoteSteps(cx.clone()).stored().await?.iter().any(|step| step.name == name))
}

/// Deletes the answers to earlier rounds that were repeated or came too late, which would otherwise
/// end this one. Call it before the request. A shard cannot tell them from another shard's answer.
pub async fn drop_old_answers(cx: &Context) -> Outcome {
    if cx.round() > 0 && cx.attempt() == 1 && cx.shard().count == 1 {
        RemoteSteps(cx.clone()).drop_signals(&[DONE, FAILED]).await?;
    }
    Ok(())
}

pub async fn store(cx: &Context) -> Outcome {
    let step = Step::done(&request_step(cx), StepKind::Step, Some("202".into()));
    RemoteSteps(cx.clone()).store(step, None).await
}

pub async fn wait_for_signal(cx: &Context, timeout: Duration) -> Outcome {
    let (steps, name) = (RemoteSteps(cx.clone()), format!("answer {}", cx.round()));
    match steps.wait_for_any_signal(&name, &[DONE, FAILED], timeout).await? {
        Some((signal, data)) if signal == FAILED => {
            Err(Stop::give_up(format!("the signal `{FAILED}` came: {data}")))
        }
        Some((_, data)) if data.len() > RESULT_BYTES => {
            cx.log(format!("the signal's data is over {RESULT_BYTES} bytes, so it is no result"));
            Ok(())
        }
        Some((_, data)) => cx.set_result(RawValue::from_string(data)?),
        None => Err(Stop::give_up(format!(
            "the request was accepted, but no signal `{DONE}` or `{FAILED}` came in time"
        ))),
    }
}
