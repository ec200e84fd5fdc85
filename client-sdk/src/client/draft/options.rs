//! The setters for a draft's `options`.

use std::time::Duration;

use taskbell_core::duration::DurationText;
use taskbell_core::name::Name;
use taskbell_core::task::options::{Backoff, FinishBy, Shards, Text, Until};

use super::Draft;
use crate::{Misfire, Strategy, Timestamp};

impl Draft {
    /// Splits each round into this many runs.
    pub fn shards(mut self, count: u32) -> Self {
        self.options.shards = Some(Shards::Count(count));
        self
    }

    /// Runs each round once on every live worker.
    pub fn broadcast(mut self) -> Self {
        self.options.shards = Some(Shards::Broadcast);
        self
    }

    /// Sets how shards are assigned to workers.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.options.strategy = Some(Text(strategy));
        self
    }

    /// With `false`, a shard fails when its worker is gone, instead of moving to another worker.
    pub fn failover(mut self, enabled: bool) -> Self {
        self.options.failover = Some(enabled);
        self
    }

    /// Sets the shards that rounds skip.
    pub fn disabled_shards(mut self, shards: impl IntoIterator<Item = u32>) -> Self {
        self.options.disabled_shards = Some(shards.into_iter().collect());
        self
    }

    /// Runs the task once for each period of these parent tasks, when all have succeeded for that
    /// period. Its own schedule only sets when it starts to follow them.
    pub fn after_tasks(mut self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.after = Some(ids.into_iter().map(Into::into).collect());
        self
    }

    /// Raises an alert if a round has not succeeded this long after its planned time.
    pub fn finish_within(mut self, length: Duration) -> Self {
        self.options.finish_by = Some(Text(FinishBy::After(length)));
        self
    }

    /// Raises an alert if a round has not succeeded by the next occurrence of this time of day in
    /// the task's time zone.
    pub fn finish_by(mut self, time: crate::Time) -> Self {
        self.options.finish_by = Some(Text(FinishBy::At(time)));
        self
    }

    /// Starts each round up to this much after its planned time.
    pub fn jitter(mut self, max: Duration) -> Self {
        self.options.jitter = Some(DurationText(max));
        self
    }

    /// Ends a recurring task with its last fire time that is not after `time`.
    pub fn until(mut self, time: Timestamp) -> Self {
        self.options.until = Some(Text(Until::Instant(time)));
        self
    }

    /// Ends a recurring task after this many rounds.
    pub fn max_rounds(mut self, rounds: u32) -> Self {
        self.options.max_rounds = Some(rounds);
        self
    }

    /// Runs a recurring task only on the working days of this calendar.
    pub fn calendar(mut self, name: &str) -> Self {
        self.options.calendar = Some(Name::fold(name));
        self
    }

    /// Sets a parameter for each shard, as in `0=Beijing,1=Shanghai`.
    pub fn shard_params(mut self, parameters: impl Into<String>) -> Self {
        self.options.shard_params = Some(parameters.into());
        self
    }

    /// Sets what a recurring task does about missed fire times.
    pub fn misfire(mut self, policy: Misfire) -> Self {
        self.options.misfire = Some(policy);
        self
    }

    /// Sets how late a fire time must be to count as missed. The default is a minute.
    pub fn misfire_after(mut self, lateness: Duration) -> Self {
        self.options.misfire_after = Some(DurationText(lateness));
        self
    }

    /// Sets how many failed attempts end a run.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.max_attempts = Some(attempts);
        self
    }

    /// Sets the delay before the first retry. It doubles with each failure, up to an hour.
    pub fn backoff(mut self, first_wait: Duration) -> Self {
        self.options.backoff = Some(Backoff::Doubling(DurationText(first_wait)));
        self
    }

    /// Sets the exact delay before each retry, instead of a [`backoff`](Self::backoff). There may
    /// be 1 to 100, and the last one repeats. `max_attempts` defaults to one more than their number.
    pub fn backoff_ladder(mut self, waits: impl IntoIterator<Item = Duration>) -> Self {
        self.options.backoff = Some(Backoff::ladder(waits));
        self
    }

    /// Runs the ordered tasks of this task's [`mutex`](Self::mutex) in the order in which they were
    /// saved. One that waits for a retry or has failed holds back the later ones.
    pub fn ordered(mut self) -> Self {
        self.options.ordered = Some(true);
        self
    }

    /// Skips a round that has not started this long after its planned time. A one-shot task then
    /// ends as failed.
    pub fn expires_after(mut self, lateness: Duration) -> Self {
        self.options.expires_after = Some(DurationText(lateness));
        self
    }

    /// Sets how long an attempt may take.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.timeout = Some(DurationText(limit));
        self
    }

    /// Sets a note for operators.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.options.description = Some(text.into());
        self
    }
}
