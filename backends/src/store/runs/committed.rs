//! What a transaction has committed, and announcing it to the broker and the log.

use std::fmt;
use std::time::Duration;

use taskbell_core::limits::MAX_POLL;
use taskbell_core::name::Name;
use taskbell_core::rules::Changes;
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::run::{Origin, Phase, RunState};
use taskbell_core::task::status;
use taskbell_core::time::{self, Moment};
use tracing::{info, warn};

use crate::broker::{Broker, RunMessage, WakeUp};
use crate::db::engine::Audience;
use crate::db::value::CivilTime;
use crate::db::wake_ups::Notifier;
use crate::log_limit::should_log;
use crate::store::StoreError;

/// The results of a committed transaction, which the caller must announce.
#[derive(Debug, Default)]
#[must_use]
pub struct Committed {
    pub messages: Vec<RunMessage>,
    /// The time until the earliest retry or round that the transaction left waiting is due.
    pub due_in: Option<Duration>,
    pub history: Vec<Entry>,
    /// The type of each round that was opened and, for a scheduled round, how late it opened.
    pub opened: Vec<(Name, Option<Duration>)>,
    /// The tasks that were left unchanged because their writes failed, timed out or were not tried.
    pub refused: Vec<(String, WriteFailure)>,
}

impl Committed {
    /// Announcing this only wakes the servers.
    pub fn wake_up() -> Self {
        Self { due_in: Some(Duration::ZERO), ..Self::default() }
    }

    pub(crate) fn was_refused(&self, task_id: &str) -> bool {
        self.refused.iter().any(|(id, _)| id == task_id)
    }

    /// Adds what a later transaction has committed.
    #[cfg(feature = "scheduler")]
    pub(crate) fn extend(&mut self, later: Self) {
        self.messages.extend(later.messages);
        self.due_in = self.due_in.into_iter().chain(later.due_in).min();
        self.history.extend(later.history);
        self.opened.extend(later.opened);
        self.refused.extend(later.refused);
    }

    pub(crate) fn of(
        changes: Changes,
        more_is_due: bool,
        refused: Vec<(String, WriteFailure)>,
        at: Moment,
    ) -> Self {
        let runs = || changes.new_runs.iter().chain(&changes.changed_runs);
        let messages = runs().filter(|run| run.state == RunState::Queued).map(|run| RunMessage {
            run: run.key.clone(),
            route: run.route(),
            priority: run.placement.priority,
            queued_at: run.wake_at,
        });
        let timed =
            runs().filter(|run| matches!(run.state, RunState::Delayed | RunState::Suspended));
        let retries = timed.map(|run| run.wake_at);
        let awaits_turn = runs().any(|run| run.state == RunState::Limited);
        let waiting = changes.tasks.values().filter(|task| task.status == status::WAITING);
        let rounds = waiting.map(|task| {
            let next = task.next_trigger_time.as_deref();
            next.and_then(|text| CivilTime(text.to_owned()).in_zone(at.column_zone))
                .unwrap_or(at.now)
        });
        let first_runs =
            changes.new_runs.iter().filter(|run| matches!(run.phase, Phase::Whole | Phase::Before));
        let opened = first_runs.map(|run| {
            let late = time::between(run.scheduled_at, at.now);
            (
                run.placement.route.task_type.clone(),
                (run.origin == Origin::Schedule).then_some(late),
            )
        });
        Self {
            opened: opened.collect(),
            messages: messages.collect(),
            due_in: retries
                .chain(rounds)
                .chain((more_is_due || awaits_turn).then_some(at.now))
                .min()
                .map(|due| time::between(at.now, due)),
            history: changes.history,
            refused,
        }
    }

    /// Logs the history entries, publishes the run messages, and wakes the servers if something is
    /// due soon. `notifier` is used only if there is no broker.
    pub fn announce(self, app: &str, broker: Option<&dyn Broker>, notifier: &Notifier) {
        self.announce_traced(app, broker, notifier, |_| None);
    }

    /// Like `announce`, but logs trace ids. `trace_id` looks one up by an attempt's fencing token.
    pub fn announce_traced(
        self,
        app: &str,
        broker: Option<&dyn Broker>,
        notifier: &Notifier,
        trace_id: impl Fn(u64) -> Option<String>,
    ) {
        for entry in &self.history {
            log(app, entry, entry.holder.as_ref().and_then(|holder| trace_id(holder.token)));
        }
        for (task, failure) in
            self.refused.iter().filter(|(_, failure)| *failure != WriteFailure::NotTried)
        {
            if should_log(&[app, "refused", task]) {
                let error = failure.to_string();
                warn!(
                    app,
                    task, error, "cannot update this task; it is quarantined and will be retried"
                );
            }
        }
        if !self.messages.is_empty() {
            match broker {
                Some(broker) => broker.publish(app, self.messages),
                None => notifier.notify(Audience::Workers),
            }
        }
        if let Some(due_in) = self.due_in.filter(|due_in| *due_in < MAX_POLL) {
            match broker {
                Some(broker) => broker.wake_up(WakeUp { app: app.to_owned(), due_in }),
                None => notifier.notify(Audience::Servers),
            }
        }
    }
}

fn log(app: &str, entry: &Entry, trace_id: Option<String>) {
    let Entry { task_id: task, round, shard, attempt, .. } = entry;
    let (outcome, error) = (entry.outcome.as_str(), entry.error.as_deref());
    match (entry.outcome, entry.retry_at) {
        (Outcome::Succeeded | Outcome::Snoozed | Outcome::Suspended, _) => {
            tracing::debug!(app, task, round, shard, attempt, outcome, trace_id, "attempt ended");
        }
        (Outcome::Interrupted | Outcome::Cancelled, _) => {
            info!(app, task, round, shard, attempt, outcome, trace_id, "attempt stopped");
        }
        (Outcome::Skipped, _) => {
            info!(app, task, note = entry.note.as_deref().or(entry.error.as_deref()), "skipped")
        }
        (Outcome::Invalid, _) => {
            warn!(app, task, error, "task is invalid; fix its row and set status = 0");
        }
        (_, Some(retry_at)) => {
            warn!(app, task, round, shard, attempt, outcome, error, %retry_at, trace_id, "attempt failed");
        }
        (_, None) => {
            warn!(
                app,
                task, round, shard, attempt, outcome, error, trace_id, "run failed permanently"
            )
        }
    }
}

/// Why a task's changes were not written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteFailure {
    /// The error's message, as the database gave it.
    Error(String),
    Timeout,
    /// The task is quarantined, or other tasks used up the time.
    NotTried,
}

impl WriteFailure {
    pub(crate) fn of(error: &StoreError) -> Self {
        Self::Error(error.database_message().map_or_else(|| error.to_string(), str::to_owned))
    }
}

impl fmt::Display for WriteFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error(message) => message,
            Self::Timeout => "the write timed out, waiting for a lock or a trigger",
            Self::NotTried => "the write was not tried",
        })
    }
}
