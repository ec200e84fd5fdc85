//! What a claim guarantees, stated without the rule's code. It reads the whole table of runs, in
//! which every earlier lease is already stored, where the rule has only summaries.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::{Fleet, LEASE};
use crate::control::canary::Verdict;
use crate::control::{Control, Controls};
use crate::name::Name;
use crate::rules::claim::{Decision, MissingFact};
use crate::run::{Holder, Origin, Phase, Run, RunState, Via};
use crate::task::{TaskRow, status};
use crate::worker::Registration;

pub const TYPES: [&str; 2] = ["mail", "report"];
pub const CANARY: &str = "v2";

pub struct Worker {
    pub id: &'static str,
    host: &'static str,
    is_canary: bool,
    types: &'static [&'static str],
    /// The types for which it has a before-round handler.
    phases: &'static [&'static str],
}

pub const WORKERS: [Worker; 4] = [
    Worker { id: "plain", host: "east", is_canary: false, types: &TYPES, phases: &[] },
    Worker { id: "steps", host: "west", is_canary: false, types: &TYPES, phases: &["report"] },
    Worker { id: "mail", host: "east", is_canary: false, types: &["mail"], phases: &[] },
    Worker { id: "canary", host: "north", is_canary: true, types: &TYPES, phases: &[] },
];

impl Worker {
    pub fn registration(&self) -> Registration {
        Registration {
            id: self.id.into(),
            host: self.host.into(),
            canary: self.is_canary.then(|| Name::fold(CANARY)),
            types: self.types.iter().map(|name| Name::fold(name)).collect(),
            ..Registration::default()
        }
    }

    pub fn types_with_round_handlers(&self) -> HashSet<Name> {
        self.phases.iter().map(|name| Name::fold(name)).collect()
    }
}

/// An operator sets a control, or lifts it with `None` or `false`. Numbers index [`WORKERS`].
#[derive(Clone, Debug)]
pub enum Order {
    Limit(&'static str, Option<u32>),
    HoldType(Option<&'static str>),
    HoldApp(bool),
    DrainWorker(Option<usize>),
    DrainHost(Option<usize>),
    Verdict(Option<Verdict>),
}

/// The orders that are in force.
#[derive(Default)]
pub struct Orders {
    limits: BTreeMap<&'static str, Option<u32>>,
    held_type: Option<&'static str>,
    holds_app: bool,
    drained_worker: Option<&'static str>,
    drained_host: Option<&'static str>,
    verdict: Option<Verdict>,
}

impl Orders {
    pub fn apply(&mut self, order: Order) {
        match order {
            Order::Limit(task_type, runs) => {
                self.limits.insert(task_type, runs);
            }
            Order::HoldType(task_type) => self.held_type = task_type,
            Order::HoldApp(is_held) => self.holds_app = is_held,
            Order::DrainWorker(worker) => self.drained_worker = worker.map(|at| WORKERS[at].id),
            Order::DrainHost(worker) => self.drained_host = worker.map(|at| WORKERS[at].host),
            Order::Verdict(verdict) => self.verdict = verdict,
        }
    }

    pub fn controls(&self) -> Controls {
        let name = Name::fold;
        let limits = self.limits.iter().map(|(task_type, runs)| {
            runs.map(|runs| Control::Limit {
                task_type: name(task_type),
                limit: crate::control::limit::Limit::runs(runs),
            })
        });
        let others = [
            self.held_type.map(|held| Control::Hold { task_type: Some(name(held)) }),
            self.holds_app.then_some(Control::Hold { task_type: None }),
            self.drained_worker.map(|id| Control::DrainWorker { id: id.into() }),
            self.drained_host.map(|host| Control::DrainHost { host: name(host) }),
            self.verdict.map(|verdict| Control::Verdict { version: name(CANARY), verdict }),
        ];
        Controls(limits.chain(others).flatten().collect())
    }
}

/// The state that an offered run must end in, and why.
#[derive(Clone, Copy, Debug)]
pub struct Reason {
    pub name: &'static str,
    state: RunState,
}

impl Reason {
    pub fn is_routed_to(self) -> bool {
        self.state != RunState::Queued
    }
}

/// One run that is offered to one worker.
pub struct Expected<'a> {
    pub fleet: &'a Fleet,
    /// The runs before this batch. Only those that were waiting then have a turn to keep.
    pub before: &'a [Run],
    pub worker: &'a Worker,
    pub run: &'a Run,
    pub limits_are_locked: bool,
}

impl Expected<'_> {
    /// The first guarantee that keeps the run from starting, if any does.
    pub fn reason(&self) -> Reason {
        let guarantees = [
            (RunState::Queued, self.why_not_this_worker()),
            (RunState::Held, self.why_held()),
            (RunState::Delayed, self.is_second_suspect().then_some("second_suspect")),
            (RunState::Parked, self.is_behind_for_mutex().then_some("behind_for_mutex")),
            (RunState::Limited, self.why_limited()),
        ];
        let first =
            guarantees.into_iter().find_map(|(state, name)| Some(Reason { name: name?, state }));
        first.unwrap_or(Reason { name: "leased", state: RunState::Leased })
    }

    fn why_not_this_worker(&self) -> Option<&'static str> {
        let Self { worker, run, .. } = self;
        let orders = &self.fleet.orders;
        let is_drained =
            orders.drained_worker == Some(worker.id) || orders.drained_host == Some(worker.host);
        let has_version = worker.is_canary == self.is_for_canary()
            || (worker.is_canary && orders.verdict == Some(Verdict::Promoted));
        first_true([
            ("other_type", !worker.types.contains(&self.task_type())),
            ("drained", is_drained),
            ("worker_aborted", worker.is_canary && orders.verdict == Some(Verdict::Aborted)),
            ("other_assignee", run.assignee.as_ref().is_some_and(|id| id != worker.id)),
            ("other_version", run.assignee.is_none() && !has_version),
        ])
    }

    fn why_held(&self) -> Option<&'static str> {
        let run = self.run;
        let orders = &self.fleet.orders;
        let Some(task) = self.task() else { return Some("deleted") };
        let Some(round) = &task.progress.open else { return Some("replaced") };
        // A round that has begun goes on to its end, whatever happens to the task's times.
        let has_begun =
            round.ended > 0 || self.leased().any(|other| other.round_id == run.round_id);
        let is_manual = run.origin == Origin::Manual;
        let status_allows = match task.progress.status {
            status::WAITING | status::RUNNING => true,
            status::PAUSED => is_manual && run.ignores_pause,
            _ => is_manual,
        };
        let is_unstarted = !is_manual && run.attempt == 0 && run.phase != Phase::Shard;
        let stored_version = run.placement.route.canary.as_ref().map(Name::as_str);
        first_true([
            ("inactive", !status_allows),
            ("hold", orders.holds_app || orders.held_type == Some(self.task_type())),
            ("cancelled", round.cancelled),
            ("run_aborted", self.is_for_canary() && orders.verdict == Some(Verdict::Aborted)),
            ("rescheduled", self.is_rescheduled() && !has_begun),
            ("postponed", task.first_trigger_time.is_some() && is_unstarted && !has_begun),
            ("invalid", task.data_map.is_some()),
            ("rerouted", task.canary_version.as_deref() != stored_version),
        ])
    }

    fn is_second_suspect(&self) -> bool {
        let is_own = |run: &Run| run.holder.as_ref().unwrap().worker == self.worker.id;
        is_suspect(self.run) && self.leased().any(|other| is_own(other) && is_suspect(other))
    }

    fn is_behind_for_mutex(&self) -> bool {
        !self.has_edited_placement() && self.parked_for_mutex().any(|other| self.yields_to(other))
    }

    fn why_limited(&self) -> Option<&'static str> {
        let limit = self.limit()?;
        let has_type = |other: &&Run| other.placement.route.task_type.as_str() == self.task_type();
        first_true([
            ("limit_locked", self.limits_are_locked),
            ("limit_full", self.leased().filter(has_type).count() >= limit as usize),
        ])
    }

    /// A fact costs a query, so the rule may ask only for one that can change its decision.
    pub fn check_questions(&self, reason: Reason, asked: &[MissingFact]) {
        for fact in asked {
            let is_needed = match fact {
                MissingFact::TaskHasLeasedRun { .. } => {
                    let is_own = self.task().is_some_and(|task| task.progress.open.is_some());
                    self.run.phase == Phase::Shard && (self.is_rescheduled() || !is_own)
                }
                MissingFact::WorkerRunsSuspect => {
                    is_suspect(self.run) && reason.state != RunState::Held
                }
                MissingFact::LimitUsage { limit, .. } => {
                    limit.runs == self.limit()
                        && ["limit_locked", "limit_full", "leased"].contains(&reason.name)
                }
            };
            assert!(is_needed, "the rule asked for {fact:?} although {reason:?}");
        }
    }

    /// Returns the special cases of a lease that this one is.
    pub fn check_decision(
        &self,
        reason: Reason,
        decision: &Decision,
        token: u64,
    ) -> Vec<&'static str> {
        let now = self.fleet.at.now;
        let mut run = Run { state: reason.state, ..self.run.clone() };
        let granted = match decision {
            Decision::Lease(granted) => granted,
            Decision::NeedsSlot => panic!("the offer had a slot"),
            Decision::Wait(waiting) => {
                run.wake_at = match reason.state {
                    RunState::Parked | RunState::Limited => run.scheduled_at,
                    RunState::Delayed => now + Duration::from_secs(1),
                    _ => now,
                };
                assert_eq!(*waiting, run, "{reason:?}");
                return Vec::new();
            }
        };
        let task = self.task().expect("a deleted task's run started");
        let has_before_phase = run.phase == Phase::Whole
            && run.attempt == 0
            && self.worker.phases.contains(&self.task_type());
        if has_before_phase {
            run.phase = Phase::Before;
        }
        run.attempt += 1;
        run.wake_at = now + LEASE;
        run.holder =
            Some(Holder { token, worker: self.worker.id.into(), via: Via::Sweep, started_at: now });
        run.placement.mutex = Name::optional(task.mutex_id.as_deref());
        run.placement.priority = task.priority as u8;
        assert_eq!(granted.run, run, "{reason:?}");

        let is_promoted =
            self.worker.is_canary && self.fleet.orders.verdict == Some(Verdict::Promoted);
        let is_canary = self.worker.is_canary && !is_promoted;
        assert_eq!(granted.canary, is_canary.then(|| Name::fold(CANARY)));
        let has_type = |other: &&Run| other.placement.route.task_type.as_str() == self.task_type();
        let leased = self.leased().filter(has_type).count() as u32 + 1;
        assert_eq!(granted.is_near_limit, self.limit().is_some_and(|limit| leased * 2 >= limit));
        assert_eq!(granted.has_mutex_waiters, self.parked_for_mutex().next().is_some());
        let cases = [
            ("before_step", has_before_phase),
            ("suspect", is_suspect(&run)),
            ("rescheduled_shard", self.is_rescheduled()),
            ("edited_placement", self.has_edited_placement()),
            ("awaited", granted.has_mutex_waiters),
            ("canary", is_canary),
            ("promoted", is_promoted),
        ];
        cases.into_iter().filter(|(_, applies)| *applies).map(|(name, _)| name).collect()
    }

    /// A higher priority goes first, and within a priority the earlier planned time.
    fn yields_to(&self, other: &Run) -> bool {
        let own = self.run.placement.priority;
        other.placement.priority > own
            || (other.placement.priority == own && other.scheduled_at < self.run.scheduled_at)
    }

    fn parked_for_mutex(&self) -> impl Iterator<Item = &Run> {
        let mutex = self.task().and_then(|task| Name::optional(task.mutex_id.as_deref()));
        self.before
            .iter()
            .filter(move |run| run.state == RunState::Parked && run.placement.mutex == mutex)
    }

    fn has_edited_placement(&self) -> bool {
        let stored = &self.run.placement;
        self.task().is_some_and(|task| {
            task.mutex_id.as_deref() != stored.mutex.as_ref().map(Name::as_str)
                || task.priority != i64::from(stored.priority)
        })
    }

    fn leased(&self) -> impl Iterator<Item = &Run> {
        self.fleet.runs.values().filter(|run| run.state == RunState::Leased)
    }

    fn task(&self) -> Option<&TaskRow> {
        self.fleet.tasks.get(&self.run.key.task_id)
    }

    fn task_type(&self) -> &str {
        self.run.placement.route.task_type.as_str()
    }

    fn limit(&self) -> Option<u32> {
        *self.fleet.orders.limits.get(self.task_type())?
    }

    fn is_rescheduled(&self) -> bool {
        self.run.origin == Origin::Schedule
            && self.fleet.rescheduled.contains(&self.run.key.task_id)
    }

    /// The fleet has no rollouts, so any route override leads to the stable workers.
    fn is_for_canary(&self) -> bool {
        self.run.placement.route.canary.is_some() && self.run.route_override.is_none()
    }
}

fn is_suspect(run: &Run) -> bool {
    run.lost_leases >= 3
}

fn first_true<const N: usize>(checks: [(&'static str, bool); N]) -> Option<&'static str> {
    checks.into_iter().find(|(_, is_true)| *is_true).map(|(name, _)| name)
}
