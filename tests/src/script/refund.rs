//! The fault harness's handler with durable steps. Its Java and Python workers make the same calls.
//!
//! A step's value is the fencing token of the attempt that did its work, and a signal's data is a
//! number. So the checker can tell where each value came from.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskbell::{Context, Once, Outcome, Stop, Timestamp};
use tokio::time::sleep;

use super::WorkerState;
use crate::event_log::StepEvent::{self, Began, Returned, Worked};
use crate::event_log::{EventLog, STEP_LOG, StepEntry};

pub const RESERVE: &str = "reserve";
/// The call that must never be repeated.
pub const BANK: &str = "bank";
/// Stands for asking the bank about a call that is unknown. It has no transaction.
pub const ASK: &str = "ask";
pub const DELAY: &str = "delay";
/// The wait, and its signal.
pub const ANSWER: &str = "answer";
pub const BOOK: &str = "book";
/// The steps that write to `Effect`, each with its number there.
pub const EFFECTS: [(&str, u32); 2] = [(RESERVE, 1), (BOOK, 2)];

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refund {
    /// How long the first step and the call to the bank each take.
    pub work: u64,
    pub delay: u64,
    pub timeout: u64,
    /// How long the handler takes to return once its wait has found no signal.
    pub unwind: u64,
    /// Whether the first step's effect is written before the step, and so again in each attempt.
    pub writes_first: bool,
    /// Whether the bank's reply to the first attempt is lost.
    pub call_fails: bool,
}

impl Refund {
    pub(super) async fn run(&self, state: &WorkerState, cx: &Context) -> Outcome {
        let log = EventLog::open(&state.folder.join(STEP_LOG))?;
        let token = cx.fencing_token().get();
        let record = |event: StepEvent, step: &str, value| {
            let (app, task, step) = (state.app.clone(), cx.task_id().into(), step.into());
            let entry = StepEntry { event, at: Timestamp::now(), app, task, token, step, value };
            log.write(&entry).expect("the step log can be written");
        };
        let worked = |step| {
            record(Worked, step, None);
            token
        };
        let insert_effect = |number| async move {
            state.insert_effect(cx, "token, checkpoint", &[token as i64, number]).await
        };
        let millis = Duration::from_millis;

        if self.writes_first {
            insert_effect(1).await?;
        }
        let reserve = |_| async {
            if !self.writes_first {
                insert_effect(1).await?;
            }
            sleep(millis(self.work)).await;
            Ok(worked(RESERVE))
        };
        record(Returned, RESERVE, Some(cx.step(RESERVE, reserve).await?));

        let call_bank = |_| async {
            let token = worked(BANK);
            sleep(millis(self.work)).await;
            if self.call_fails && cx.attempt() == 1 {
                Err(std::io::Error::other("on purpose"))?;
            }
            Ok(token)
        };
        match cx.step_once(BANK, call_bank).await? {
            Once::Done(value) => record(Returned, BANK, Some(value)),
            Once::Unknown => {
                record(Returned, BANK, None);
                record(Returned, ASK, Some(cx.step(ASK, |_| async { Ok(worked(ASK)) }).await?));
            }
        }

        record(Began, DELAY, None);
        cx.delay(DELAY, millis(self.delay)).await?;
        record(Returned, DELAY, None);

        record(Began, ANSWER, None);
        let answer = cx.wait_for_signal(ANSWER, millis(self.timeout)).await;
        if matches!(answer, Err(Stop::Suspended)) {
            sleep(millis(self.unwind)).await;
        }
        record(Returned, ANSWER, answer?);

        let book = |_| async { insert_effect(2).await.map(|()| worked(BOOK)) };
        record(Returned, BOOK, Some(cx.step(BOOK, book).await?));
        Ok(())
    }
}
