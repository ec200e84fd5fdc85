//! One task id in an in-memory store, with an independent tally to check the rules against.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::store::Transaction;
use crate::rules::claim::{ClaimBatch, Decision, Granted, is_routed_to};
use crate::rules::snapshot::Snapshot;
use crate::rules::{self, Changes, Ending, Part, Report, Split};
use crate::run::history::Outcome;
use crate::run::retry::{MAX_LOST_LEASES, Policy};
use crate::run::{Lease, Phase, Run, RunState};
use crate::task::{TaskRow, status};
use crate::time::{self, Moment};
use crate::worker::Registration;

pub struct World {
    pub task: Option<TaskRow>,
    /// By shard.
    pub runs: BTreeMap<u32, Run>,
    pub at: Moment,
    /// The outcomes and edge cases that have occurred.
    pub reached: BTreeSet<&'static str>,
    /// The shards that have yet to end, of the round that this row has open.
    unended: BTreeMap<u32, Tally>,
    shards: usize,
    has_failed: bool,
    rounds_ended: i64,
    /// The time that the user last wrote, until it has come.
    asked: Option<Timestamp>,
    /// The fire time of the last round that ended, unless the user has written a time since.
    last_fire_time: Option<Timestamp>,
    /// The last round id or fencing token that was used.
    last_id: u64,
}

#[derive(Default)]
struct Tally {
    policy: Option<Policy>,
    attempts: u32,
    failures: u32,
    lost: u32,
}

impl World {
    pub fn new(zone_hours: i8, task: TaskRow) -> Self {
        let now = "2030-06-01T12:00:00Z".parse().unwrap();
        Self {
            task: Some(task),
            runs: BTreeMap::new(),
            at: Moment { now, column_zone: Offset::constant(zone_hours) },
            reached: BTreeSet::new(),
            unended: BTreeMap::new(),
            shards: 0,
            has_failed: false,
            rounds_ended: 0,
            asked: None,
            last_fire_time: None,
            last_id: 0,
        }
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut TaskRow)) {
        if let Some(task) = &mut self.task {
            edit(task);
        }
    }

    pub fn replace(&mut self, task: Option<TaskRow>) {
        self.task = task;
        self.rounds_ended = 0;
        self.asked = None;
        self.last_fire_time = None;
        self.unended.clear();
    }

    pub fn reschedule(&mut self, seconds: i64) {
        // Writing the open round's own time is no edit at all.
        let time = self.at.now + SignedDuration::from_secs(seconds);
        if self.task.is_some() && self.runs.values().all(|run| run.scheduled_at != time) {
            let text = time::to_column(time, self.at.column_zone);
            self.edit(|task| task.progress.next_trigger_time = Some(text));
            self.asked = Some(time);
            self.last_fire_time = None;
        }
    }

    /// Lets time pass, in which retries fall due and mutexes are released.
    pub fn pass(&mut self, span: Duration) {
        self.at.now += span;
        for run in self.runs.values_mut().filter(|run| run.wake_at <= self.at.now) {
            if matches!(run.state, RunState::Delayed | RunState::Parked) {
                run.state = RunState::Queued;
            }
        }
    }

    pub fn open(&mut self) {
        let Some(task) = &self.task else { return };
        let now = time::to_column(self.at.now, self.at.column_zone);
        let is_due = task.progress.next_trigger_time.as_ref().is_none_or(|next| *next <= now);
        if !is_due || !task.progress.is_active() || !self.runs.is_empty() {
            return;
        }
        self.last_id += 1;
        let mut changes = Changes::default();
        rules::open(task, Some(self.last_id.to_string()), &Snapshot::at(self.at), &mut changes);
        split(task, self.at, &mut changes);
        let noted = changes.history.first().map(|entry| entry.outcome);
        let asked = self.asked.take_if(|_| noted != Some(Outcome::Invalid));
        for run in &changes.new_runs {
            assert!(run.scheduled_at <= self.at.now, "a round opened early");
            assert!(
                self.last_fire_time.is_none_or(|last| last < run.scheduled_at)
                    || !task.is_recurring()
            );
            let expected = asked.or(self
                .last_fire_time
                .and_then(|last| task.recurrence().ok()??.next_after(last, last)));
            let is_expected = expected.is_none_or(|fire_time| fire_time == run.scheduled_at);
            assert!(
                is_expected || noted == Some(Outcome::Skipped),
                "a fire time was dropped without a record"
            );
            assert_eq!(i64::from(run.round), self.rounds_ended);
        }
        // Fire times that were skipped are accounted for.
        self.last_fire_time.take_if(|_| noted == Some(Outcome::Skipped));
        self.unended =
            changes.new_runs.iter().map(|run| (run.key.shard, Tally::default())).collect();
        self.shards = self.unended.len();
        self.has_failed = false;
        self.apply(changes);
    }

    /// Offers the run to a worker of the version that it is routed to.
    pub fn claim(&mut self, shard: u32) {
        let Some(run) = self.runs.get(&shard).filter(|run| run.state == RunState::Queued) else {
            return;
        };
        let route = run.route();
        let worker = Registration {
            id: "w".into(),
            canary: route.canary.clone(),
            types: vec![route.task_type.clone()],
            ..Registration::default()
        };
        let snapshot = Snapshot::at(self.at);
        assert!(is_routed_to(&worker, run, &snapshot.controls));
        self.last_id += 1;
        let task = self.task.as_ref();
        let no_round_handlers = HashSet::new();
        let mut batch =
            ClaimBatch::new(&worker, &no_round_handlers, Duration::from_secs(30), &snapshot);
        let mut transaction = Transaction::begin(self.runs.values().cloned().collect(), "w", false);
        let Granted { run, work, .. } =
            match transaction.decide(&mut batch, run, task, self.last_id) {
                Decision::NeedsSlot => unreachable!("the offer had a slot"),
                Decision::Lease(granted) => granted,
                Decision::Wait(run) => {
                    self.reached.insert(run.state.as_str());
                    self.runs.insert(shard, run);
                    return;
                }
            };
        let has_begun = self.any_leased() || self.unended.len() < self.shards;
        assert!(self.asked.is_none() || has_begun, "a round started at a time that was withdrawn");
        assert!(task.is_some_and(|task| task.progress.is_active()), "a paused task started");
        assert_eq!(route, work.placement.route, "the wrong worker got it");
        let tally = self.unended.get_mut(&shard).expect("only an unended run of this row starts");
        tally.policy = Some(Policy::of(&work, &Default::default(), run.failures));
        tally.attempts += 1;
        self.runs.insert(shard, run);
    }

    pub fn end(&mut self, shard: u32, jitter: f64, ending: impl FnOnce(Policy) -> Ending) {
        let Some(run) = self.runs.get(&shard).cloned() else { return };
        let Some(lease) = run.lease() else { return };
        let policy = self.unended.get(&shard).and_then(|tally| tally.policy);
        let ending = policy.map_or(Ending::Succeeded, ending);
        let report = Report::new(lease, ending.clone());
        let fire_time = run.scheduled_at;
        let mut changes = Changes::default();
        rules::finish(run, self.task.as_ref(), &report, jitter, self.at, &mut changes);

        let Some(tally) = self.unended.get_mut(&shard) else {
            self.reached.insert("orphaned");
            assert!(changes.tasks.is_empty(), "a deleted task's run wrote to its successor");
            assert_eq!(changes.removed_runs.len(), 1);
            return self.apply(changes);
        };
        let recorded: Vec<_> = changes.history.iter().map(|entry| entry.attempt).collect();
        let is_last = tally.count(&ending, &mut self.reached);
        assert_eq!(recorded, Vec::from_iter(ending.outcome().map(|_| tally.attempts)));
        assert_eq!(changes.removed_runs.len(), usize::from(is_last));
        if is_last {
            self.unended.remove(&shard);
            self.has_failed |= ending != Ending::Succeeded;
        }
        if self.unended.is_empty() {
            self.rounds_ended += 1;
            self.last_fire_time = self.asked.is_none().then_some(fire_time);
            let is_over = self.asked.is_none() && !self.task.as_ref().unwrap().is_recurring();
            let expected = if self.has_failed { status::FAILED } else { status::DONE };
            let found = Some(changes.tasks["a"].status);
            let found = found.filter(|found| matches!(*found, status::DONE | status::FAILED));
            assert_eq!(found, is_over.then_some(expected));
        }
        self.apply(changes);
    }

    /// As a server does, it first checks the row without its data.
    pub fn reconcile(&mut self) {
        let without_data = self.task.clone().map(|task| TaskRow { data_map: None, ..task });
        if !self
            .runs
            .values()
            .any(|run| rules::needs_reconciling(run, without_data.as_ref(), &Snapshot::at(self.at)))
        {
            return;
        }
        let runs = self.runs.values().cloned().collect();
        let mut changes = Changes::default();
        rules::reconcile(self.task.as_ref(), runs, &Snapshot::at(self.at), &mut changes);
        let touched =
            changes.removed_runs.iter().chain(changes.changed_runs.iter().map(|run| &run.key));
        assert!(touched.map(|key| &self.runs[&key.shard]).all(|run| run.holder.is_none()));
        if !self.unended.is_empty() && !changes.removed_runs.is_empty() {
            let is_untouched = self.unended.len() == self.shards && !self.any_leased();
            // That the fire time of a misfired round is accounted for is checked at the next
            // opening.
            let is_late = |run: &Run| time::between(run.scheduled_at, self.at.now).as_secs() >= 60;
            let has_misfired = self.runs.values().all(|run| run.attempt == 0 && is_late(run))
                && self.task.as_ref().is_some_and(TaskRow::is_recurring);
            assert!((self.asked.is_some() || has_misfired) && is_untouched, "a round was dropped");
            self.reached.insert("withdrawn");
            self.unended.clear();
        }
        self.apply(changes);
    }

    fn any_leased(&self) -> bool {
        self.runs.values().any(|run| run.state == RunState::Leased)
    }

    /// Writes the changes, and checks what must hold after any rule.
    fn apply(&mut self, mut changes: Changes) {
        self.reached.extend(changes.history.iter().map(|entry| entry.outcome.as_str()));
        self.runs.retain(|_, run| !changes.removed_runs.contains(&run.key));
        // No handler here saves a checkpoint, so a store would find none for a new run.
        let new_runs = changes.new_runs.into_iter().map(|run| Run { has_checkpoint: false, ..run });
        let written = new_runs.chain(changes.changed_runs);
        self.runs.extend(written.map(|run| (run.key.shard, run)));
        let Some(task) = &mut self.task else { return assert!(changes.tasks.is_empty()) };

        let before = task.progress.status;
        if let Some(progress) = changes.tasks.remove("a") {
            task.progress = progress;
        }
        let after = task.progress.status;
        let is_finished = !task.is_recurring() && matches!(after, status::DONE | status::FAILED);
        assert!(before != status::PAUSED || after == before || is_finished, "a pause was undone");
        let is_explained = changes.history.iter().any(|entry| entry.outcome == Outcome::Invalid);
        assert!(after != status::INVALID || after == before || is_explained);
        if let Some(asked) = self.asked {
            let asked = time::to_column(asked, self.at.column_zone);
            assert_eq!(task.progress.next_trigger_time, Some(asked), "a new time was undone");
        }
        assert_eq!(task.progress.round, self.rounds_ended);
        let own = self.runs.values().filter(|run| run.belongs_to(task)).map(|run| run.key.shard);
        assert!(own.eq(self.unended.keys().copied()), "a run was lost or repeated");
        assert_eq!(task.progress.open.is_some(), !self.unended.is_empty());
    }
}

/// Splits a round that has just opened, as its first worker would.
fn split(task: &TaskRow, at: Moment, changes: &mut Changes) {
    let Some(run) = changes.new_runs.pop_if(|run| run.phase == Phase::Before) else { return };
    let parts = vec![Part::Run(None); run.shards as usize];
    let report = Report {
        split: Some(Split { parts, had_before: false, has_after: false }),
        ..Report::new(Lease { run: run.key.clone(), token: 0 }, Ending::Succeeded)
    };
    let opened = TaskRow { progress: changes.tasks["a"].clone(), ..task.clone() };
    rules::finish(run, Some(&opened), &report, 0.0, at, changes);
}

impl Tally {
    /// Returns whether this ending is the run's last.
    fn count(&mut self, ending: &Ending, reached: &mut BTreeSet<&str>) -> bool {
        let mut out_of = |what, is_out: bool| {
            reached.extend(is_out.then_some(what));
            is_out
        };
        match ending {
            Ending::Blocked | Ending::NotStarted => self.attempts -= 1,
            Ending::Died(_) => self.lost += 1,
            Ending::Lost(_) => {}
            _ => self.lost = 0,
        }
        match ending {
            Ending::Succeeded | Ending::GaveUp(_) => true,
            Ending::Failed(_, policy) | Ending::TimedOut(policy) => {
                self.failures += 1;
                out_of("out_of_attempts", self.failures == policy.max_attempts)
            }
            _ => out_of("out_of_leases", self.lost == MAX_LOST_LEASES),
        }
    }
}
