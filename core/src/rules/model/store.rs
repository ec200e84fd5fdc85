//! The store's side of a claim, answered from runs in memory.

use std::collections::HashMap;

use crate::name::Name;
use crate::rules::claim::{ClaimBatch, ClaimFacts, Decision, LimitUsage, MissingFact, Position};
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
            first_limited: first_waiters(&stored, RunState::Limited),
            ..ClaimFacts::default()
        };
        Self { stored, worker_id: worker_id.into(), limits_are_locked, facts, asked: Vec::new() }
    }

    /// The store reads the first waiters only of the types that have a limit now.
    pub fn keep_waiters_of(&mut self, has_limit: impl Fn(&Name) -> bool) {
        self.facts.first_limited.retain(|task_type, _| has_limit(task_type));
    }

    pub fn decide(
        &mut self,
        batch: &mut ClaimBatch,
        run: &Run,
        task: Option<&TaskRow>,
        token: u64,
    ) -> Decision {
        loop {
            match batch.decide(run, task, token, Via::Sweep, &self.facts) {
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
                let usage = if self.limits_are_locked {
                    LimitUsage::Locked
                } else {
                    LimitUsage::Leased(count)
                };
                self.facts.limit_usage.insert(task_type, usage);
            }
        }
    }
}

fn first_waiters(runs: &[Run], state: RunState) -> HashMap<Name, Position> {
    let mut firsts = HashMap::new();
    for run in runs.iter().filter(|run| run.state == state) {
        let (group, rank) = run.group();
        let position = (rank, run.scheduled_at);
        let first = firsts.entry(Name::fold(&group)).or_insert(position);
        *first = position.min(*first);
    }
    firsts
}
