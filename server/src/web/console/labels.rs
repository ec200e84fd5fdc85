//! The labels and colours with which the console shows roles, states, outcomes and actions.

use jiff::civil::Weekday;
use maud::Markup;
use taskbell_backends::store::admin::StateFilter;
use taskbell_core::admin::audit::AuditAction;
use taskbell_core::admin::graph::NodeState;
use taskbell_core::run::history::Outcome;
use taskbell_core::run::{Origin, Phase, RunState};
use taskbell_core::say;
use taskbell_core::task::State;
use taskbell_core::word::Word;

use super::context::ContextData;
use super::widgets::{Tone, badge};
use crate::access::Role;
use crate::web::api::dto::TaskAction;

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

    pub fn state_filter(&self, filter: StateFilter) -> &'static str {
        match filter {
            StateFilter::Unfinished => self.t("Not ended"),
            StateFilter::LastFailed => self.t("Last round failed"),
            StateFilter::Retrying => self.t("Retrying"),
            StateFilter::Suspended => self.t("Suspended"),
            StateFilter::Backlog => self.t("Backlog"),
            StateFilter::Executing => self.t("Running"),
            state => State::from_word(state.as_str()).map_or("", |state| self.state(state).1),
        }
    }

    pub fn node_state(&self, state: NodeState) -> (Tone, &'static str) {
        match state {
            NodeState::Waiting => self.state(State::Waiting),
            NodeState::Running => self.state(State::Running),
            NodeState::Paused => self.state(State::Paused),
            NodeState::Invalid => self.state(State::Invalid),
            NodeState::Succeeded => self.outcome(Outcome::Succeeded),
            NodeState::Failed => self.outcome(Outcome::Failed),
            NodeState::Skipped => (Tone::Warn, self.t("Skipped")),
            NodeState::Missing => (Tone::Bad, self.t("Missing")),
            NodeState::Unknown => (Tone::Quiet, self.t("No record")),
        }
    }

    /// The actions of the audit trail, with their labels.
    pub fn action<'a>(&self, word: &'a str) -> &'a str {
        let Some(action) = AuditAction::from_word(word) else { return word };
        match action {
            AuditAction::Create => self.t("Create"),
            AuditAction::Edit => self.t("Edit"),
            AuditAction::Pause => self.t("Pause"),
            AuditAction::Resume => self.t("Resume"),
            AuditAction::RunNow => self.t("Run now"),
            AuditAction::Retry => self.t("Retry now"),
            AuditAction::Rerun => self.t("Rerun"),
            AuditAction::Signal => self.t("Send a signal"),
            AuditAction::Backfill => self.t("Backfill"),
            AuditAction::Cancel => self.t("Cancel round"),
            AuditAction::Delete => self.t("Delete"),
            AuditAction::StopBulk => self.t("Stop"),
            AuditAction::SetShard => self.t("Disable or enable a shard"),
            AuditAction::JoinSet => self.t("Add to a set"),
            AuditAction::Hold => self.t("Hold"),
            AuditAction::Release => self.t("Release"),
            AuditAction::SetWorker => self.t("Drain or enable a worker"),
            AuditAction::SetHost => self.t("Drain or enable a host"),
            AuditAction::SetLimit => self.t("Change a limit"),
            AuditAction::SetCalendar => self.t("Change a calendar"),
            AuditAction::RollOut => self.t("Start or change a rollout"),
            AuditAction::RollBack => self.t("Roll back"),
            AuditAction::EndRollout => self.t("End the rollout"),
            AuditAction::SetVerdict => self.t("Promote, abort or reset a version"),
        }
    }

    pub fn task_action(&self, action: TaskAction) -> String {
        let word = if action == TaskAction::Run { "run_now".into() } else { action.word() };
        self.action(&word).to_owned()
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
            Outcome::Suspended => (Tone::Quiet, self.t("Suspended")),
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
            RunState::Suspended => badge(Tone::Quiet, self.t("Suspended")),
            RunState::Delayed => badge(Tone::Quiet, self.t("Delayed")),
            RunState::Parked => badge(Tone::Quiet, self.t("Waits for its mutex")),
            RunState::Limited => badge(Tone::Quiet, self.t("Waits for a limit or its turn")),
            RunState::Ordered => badge(Tone::Quiet, self.t("Waits for an earlier task")),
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

    /// Names a run within its round: the before phase, the after phase, or a shard.
    pub fn part(&self, phase: Option<Phase>, shard: u32) -> String {
        match phase {
            Some(Phase::Before) => self.t("Before").to_owned(),
            Some(Phase::After) => self.t("After").to_owned(),
            _ => self.say(&say!("Shard {shard}", shard = shard)),
        }
    }
}
