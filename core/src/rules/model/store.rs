//! The store's side of a claim, answered from runs in memory.

use std::collections::HashMap;

use crate::name::Name;
use crate::rules::claim::{
    ClaimBatch, ClaimFacts, Decision, LockedLimit, MissingFact, Offered, Position,
};
use crate::rules::limits::LimitUsage;
use crate::run::retry::SUSPECT_LOST_LEASES;
use crate::run::{Run, RunState, Via};
use crate::task::TaskRow;

/// One claim's transaction.
pub struct Transaction {
    /// The runs as they were when it began. It writes only when it commits.
    stored: Vec<Run>,
    worker_id: String,
    /// Another transaction holds the limits' row locks.
    limits_are_locked: bool,
    facts: ClaimFacts,
    /// The facts that the rule has asked for, in order.
    pub asked: Vec<MissingFact>,
}

impl Transaction {
    pub fn begin(stored: Vec<Run>, worker_id: &str, limits_are_locked: bool) -> Self {
        let facts = ClaimFacts {
            first_parked: first_waiters(&stored, RunState::Parked),
            ..ClaimFacts::default()
        };
        Self { stored, worker_id: worker_id.into(), limits_are_locked, facts, asked: Vec::new() }
    }

    pub fn decide(
        &mut self,
        batch: &mut ClaimBatch,
        run: &Run,
        task: Option<&TaskRow>,
        token: u64,
    ) -> Decision {
        loop {
            match batch.decide(
                run,
                task,
                token,
                Offered { via: Via::Sweep, has_slot: true },
                &self.facts,
            ) {
                Ok(decision) => return decision,
                Err(missing) => self.load(missing),
            }
        }
    }

    fn load(&mut self, missing: MissingFact) {
        assert!(!self.asked.contains(&missing), "the rule asked twice for {missing:?}");
        self.asked.push(missing.clone());
        let mut leased = self.stored.iter().filter(|run| run.state == RunState::Leased);
        match missing {
            MissingFact::TaskHasLeasedRun { task_id } => {
                let is_leased = leased.any(|run| run.key.task_id == task_id);
                self.facts.task_has_leased_run.insert(task_id, is_leased);
            }
            MissingFact::WorkerRunsSuspect => {
                let suspects = leased.filter(|run| run.lost_leases >= SUSPECT_LOST_LEASES);
                let mut holders = suspects.filter_map(|run| run.holder.as_ref());
                let is_holder = holders.any(|holder| holder.worker == self.worker_id);
                self.facts.worker_runs_suspect = Some(is_holder);
            }
            MissingFact::LimitUsage { task_type, .. } => {
                let count = leased.filter(|run| run.placement.route.task_type == task_type).count();
                let usage = LimitUsage { runs: count, ..LimitUsage::default() };
                let locked = LockedLimit { usage, earliest: jiff::Timestamp::UNIX_EPOCH };
                self.facts.limits.insert(task_type, (!self.limits_are_locked).then_some(locked));
            }
        }
    }
}

fn first_waiters(runs: &[Run], state: RunState) -> HashMap<Name, Position> {
    let mut firsts = HashMap::new();
    for run in runs.iter().filter(|run| run.state == state) {
        let (group, rank) = run.line();
        let position = (rank, run.scheduled_at);
        let first = firsts.entry(Name::fold(&group)).or_insert(position);
        *first = position.min(*first);
    }
    firsts
}
