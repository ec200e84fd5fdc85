//! The labels and colours with which the console shows roles, states and outcomes.

use jiff::civil::Weekday;
use maud::Markup;
use taskbell_core::run::history::Outcome;
use taskbell_core::run::{Origin, RunState, Step};
use taskbell_core::say;
use taskbell_core::task::State;

use super::context::ContextData;
use super::widgets::{Tone, badge};
use crate::access::Role;

impl ContextData {
    pub fn role(&self, role: Role) -> &'static str {
        match role {
            Role::Viewer => self.t("Viewer"),
            Role::Operator => self.t("Operator"),
            Role::Admin => self.t("Admin"),
        }
    }

    pub fn state(&self, state: State) -> (Tone, &'static str) {
        match state {
            State::Waiting => (Tone::Quiet, self.t("Waiting")),
            State::Running => (Tone::Busy, self.t("In progress")),
            State::Paused => (Tone::Warn, self.t("Paused")),
            State::Done => (Tone::Good, self.t("Done")),
            State::Failed => (Tone::Bad, self.t("Failed")),
            State::Invalid => (Tone::Bad, self.t("Invalid")),
        }
    }

    pub fn state_badge(&self, state: State) -> Markup {
        let (tone, label) = self.state(state);
        badge(tone, label)
    }

    pub fn outcome(&self, outcome: Outcome) -> (Tone, &'static str) {
        match outcome {
            Outcome::Succeeded => (Tone::Good, self.t("Succeeded")),
            Outcome::Failed => (Tone::Bad, self.t("Failed")),
            Outcome::TimedOut => (Tone::Bad, self.t("Timed out")),
            Outcome::GaveUp => (Tone::Bad, self.t("Gave up")),
            Outcome::Lost => (Tone::Bad, self.t("Lost")),
            Outcome::Invalid => (Tone::Bad, self.t("Invalid")),
            Outcome::Interrupted => (Tone::Warn, self.t("Interrupted")),
            Outcome::Cancelled => (Tone::Warn, self.t("Cancelled")),
            Outcome::Snoozed => (Tone::Quiet, self.t("Snoozed")),
            Outcome::Skipped => (Tone::Quiet, self.t("Skipped")),
            other => (Tone::Quiet, other.as_str()),
        }
    }

    pub fn outcome_badge(&self, outcome: Outcome) -> Markup {
        let (tone, label) = self.outcome(outcome);
        badge(tone, label)
    }

    pub fn run_badge(&self, state: RunState) -> Markup {
        match state {
            RunState::Leased => badge(Tone::Busy, self.t("Running")),
            RunState::Queued => badge(Tone::Quiet, self.t("Queued")),
            RunState::Delayed => badge(Tone::Quiet, self.t("Delayed")),
            RunState::Parked => badge(Tone::Quiet, self.t("Waits for its mutex")),
            RunState::Limited => badge(Tone::Quiet, self.t("At its type's limit")),
            RunState::Held => badge(Tone::Warn, self.t("On hold")),
        }
    }

    /// What opened a round. Returns `None` for an ordinary scheduled round.
    pub fn origin(&self, origin: Origin) -> Option<&'static str> {
        match origin {
            Origin::Schedule => None,
            Origin::Manual => Some(self.t("run manually")),
            Origin::Rerun => Some(self.t("rerun")),
            Origin::Backfill => Some(self.t("backfill")),
            _ => Some(self.t("after other tasks")),
        }
    }

    pub fn weekday(&self, day: Weekday) -> &'static str {
        let days = [
            self.t("Mon"),
            self.t("Tue"),
            self.t("Wed"),
            self.t("Thu"),
            self.t("Fri"),
            self.t("Sat"),
            self.t("Sun"),
        ];
        days[day.to_monday_zero_offset() as usize]
    }

    /// Names a run within its round: the before step, the after step, or a shard.
    pub fn part(&self, step: Option<Step>, shard: u32) -> String {
        match step {
            Some(Step::Before) => self.t("Before").to_owned(),
            Some(Step::After) => self.t("After").to_owned(),
            _ => self.say(&say!("Shard {shard}", shard = shard)),
        }
    }
}
