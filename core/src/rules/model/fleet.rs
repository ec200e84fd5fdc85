//! Several tasks and workers, under random edits and controls. Every decision of the claim rule is
//! compared with the guarantees in [`expected`].

mod actions;
mod expected;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::tz::Offset;
use proptest::collection::vec;
use proptest::sample::Index;

use self::actions::{Action, Edit, TaskSpec, any_action, any_task};
use self::expected::{Expected, Orders, WORKERS, Worker};
use super::store::Transaction;
use crate::property;
use crate::rules::claim::{ClaimBatch, Decision, is_routed_to};
use crate::rules::snapshot::Snapshot;
use crate::rules::{self, Changes, Ending, Part, Report, Split};
use crate::run::{Origin, Phase, Run, RunKey, RunState};
use crate::task::TaskRow;
use crate::time::{self, Moment};
use crate::worker::WorkerRecord;

const CASES: u32 = 500;
const MAX_ACTIONS: usize = 200;
const TASKS: usize = 6;
const LEASE: Duration = Duration::from_secs(30);

struct Fleet {
    at: Moment,
    tasks: BTreeMap<String, TaskRow>,
    runs: BTreeMap<RunKey, Run>,
    orders: Orders,
    /// The tasks that were given a new time since their round opened.
    rescheduled: BTreeSet<String>,
    /// The last round id or fencing token that was used.
    last_id: u64,
    reached: BTreeSet<&'static str>,
}

impl Fleet {
    fn new(tasks: &[TaskSpec]) -> Self {
        let now = "2030-06-01T12:00:00Z".parse().unwrap();
        let mut fleet = Self {
            at: Moment { now, column_zone: Offset::UTC },
            tasks: BTreeMap::new(),
            runs: BTreeMap::new(),
            orders: Orders::default(),
            rescheduled: BTreeSet::new(),
            last_id: 0,
            reached: BTreeSet::new(),
        };
        for (number, spec) in tasks.iter().enumerate() {
            fleet.open(&number.to_string(), spec);
        }
        fleet
    }

    fn snapshot(&self) -> Snapshot {
        let record = |worker: &Worker| WorkerRecord {
            registration: worker.registration(),
            is_alive: true,
            ..WorkerRecord::default()
        };
        Snapshot {
            controls: self.orders.controls(),
            workers: WORKERS.iter().map(record).collect(),
            ..Snapshot::at(self.at)
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Open { task, spec } => self.open(&task.to_string(), &spec),
            Action::Claim { worker, offers, limits_are_locked } => {
                self.claim(&WORKERS[worker], &offers, limits_are_locked);
            }
            Action::End { run, ending, assignee } => self.end(run, ending, assignee),
            Action::Wake(run) => {
                let waits = [RunState::Delayed, RunState::Parked, RunState::Limited];
                if let Some(run) = self.pick(run, &waits) {
                    self.store(run.moved(RunState::Queued, self.at.now));
                }
            }
            Action::SetLostLeases { run, count } => {
                if let Some(run) = self.pick(run, &[RunState::Queued]) {
                    self.store(Run { lost_leases: count, ..run });
                }
            }
            Action::Reconcile => (0..TASKS).for_each(|task| self.reconcile(&task.to_string())),
            Action::Edit { task, edit } => self.edit(&task.to_string(), edit),
            Action::Order(order) => self.orders.apply(order),
        }
    }

    fn pick(&self, index: Index, states: &[RunState]) -> Option<Run> {
        let runs: Vec<_> = self.runs.values().filter(|run| states.contains(&run.state)).collect();
        (!runs.is_empty()).then(|| (*index.get(&runs)).clone())
    }

    fn runs_of(&self, task_id: &str) -> Vec<Run> {
        self.runs.values().filter(|run| run.key.task_id == task_id).cloned().collect()
    }

    /// Replaces the task with a new one and opens its round, unless it still has runs.
    fn open(&mut self, task_id: &str, spec: &TaskSpec) {
        if !self.runs_of(task_id).is_empty() {
            return;
        }
        self.at.now += Duration::from_secs(spec.seconds_later);
        self.last_id += 1;
        let task = spec.row(task_id);
        let mut changes = Changes::default();
        rules::open(&task, Some(self.last_id.to_string()), &self.snapshot(), &mut changes);
        if let Some(ignores_pause) = spec.manual_ignores_pause {
            changes.new_runs[0].origin = Origin::Manual;
            changes.new_runs[0].ignores_pause = ignores_pause;
        }
        self.tasks.insert(task_id.into(), task);
        self.rescheduled.remove(task_id);
        self.apply(changes);
    }

    fn claim(&mut self, worker: &Worker, offers: &[Index], limits_are_locked: bool) {
        let snapshot = self.snapshot();
        let registration = worker.registration();
        let types_with_round_handlers = worker.types_with_round_handlers();
        let before: Vec<_> = self.runs.values().cloned().collect();
        let mut transaction = Transaction::begin(before.clone(), worker.id, limits_are_locked);
        let mut batch =
            ClaimBatch::new(&registration, &types_with_round_handlers, LEASE, &snapshot);
        for offer in offers {
            let Some(run) = self.pick(*offer, &[RunState::Queued]) else { return };
            let expected =
                Expected { fleet: self, before: &before, worker, run: &run, limits_are_locked };
            let reason = expected.reason();
            let is_claimable = is_routed_to(&registration, &run, &snapshot.controls);
            assert_eq!(is_claimable, reason.is_routed_to(), "{reason:?}: {run:?}");
            if !is_claimable {
                self.reached.insert(reason.name);
                continue;
            }
            let token = self.last_id + 1;
            let asked_before = transaction.asked.len();
            let task = self.tasks.get(&run.key.task_id);
            let decision = transaction.decide(&mut batch, &run, task, token);
            expected.check_questions(reason, &transaction.asked[asked_before..]);
            let details = expected.check_decision(reason, &decision, token);
            self.reached.insert(reason.name);
            self.reached.extend(details);
            self.last_id = token;
            self.store(match decision {
                Decision::NeedsSlot => unreachable!("the offer had a slot"),
                Decision::Lease(granted) => granted.run,
                Decision::Wait(run) => run,
            });
        }
    }

    /// If it is the before-round handler that succeeds, its first shard goes to `assignee`.
    fn end(&mut self, index: Index, mut ending: Ending, assignee: Option<usize>) {
        let Some(run) = self.pick(index, &[RunState::Leased]) else { return };
        if ending == Ending::Blocked && run.placement.mutex.is_none() {
            ending = Ending::Succeeded;
        }
        let mut report = Report::new(run.lease().unwrap(), ending);
        if run.phase == Phase::Before && report.ending == Ending::Succeeded {
            let mut parts = vec![Part::Run(None); run.shards as usize];
            parts[0] = Part::Run(assignee.map(|worker| WORKERS[worker].id.into()));
            report.split = Some(Split { parts, had_before: false, has_after: false });
        }
        let task = self.tasks.get(&run.key.task_id);
        let mut changes = Changes::default();
        rules::finish(run, task, &report, 0.0, self.at, &mut changes);
        self.apply(changes);
    }

    fn reconcile(&mut self, task_id: &str) {
        let mut changes = Changes::default();
        rules::reconcile(
            self.tasks.get(task_id),
            self.runs_of(task_id),
            &self.snapshot(),
            &mut changes,
        );
        self.apply(changes);
    }

    fn edit(&mut self, task_id: &str, edit: Edit) {
        let Some(task) = self.tasks.get_mut(task_id) else { return };
        let in_an_hour = time::to_column(self.at.now + Duration::from_secs(3600), Offset::UTC);
        match edit {
            Edit::Reschedule => {
                task.progress.next_trigger_time = Some(in_an_hour);
                self.rescheduled.insert(task_id.into());
            }
            Edit::Postpone => task.first_trigger_time = Some(in_an_hour),
            Edit::SetStatus(status) => task.progress.status = status,
            Edit::SetMutex(mutex) => task.mutex_id = mutex.map(Into::into),
            Edit::SetPriority(priority) => task.priority = priority,
            Edit::SetCanary(version) => task.canary_version = version.map(Into::into),
            Edit::BreakData => task.data_map = Some("{".into()),
            Edit::Cancel => {
                if let Some(round) = &mut task.progress.open {
                    round.cancelled = true;
                }
            }
            Edit::Replace => task.progress = Default::default(),
            Edit::Delete => {
                self.tasks.remove(task_id);
            }
        }
    }

    fn store(&mut self, run: Run) {
        self.runs.insert(run.key.clone(), run);
    }

    fn apply(&mut self, changes: Changes) {
        self.runs.retain(|key, _| !changes.removed_runs.contains(key));
        for run in changes.new_runs.into_iter().chain(changes.changed_runs) {
            self.store(run);
        }
        for (task_id, progress) in changes.tasks {
            self.tasks.get_mut(&task_id).unwrap().progress = progress;
        }
    }
}

#[test]
fn every_claim_keeps_the_guarantees() {
    let case = (vec(any_task(), TASKS), vec(any_action(), 0..MAX_ACTIONS));
    let reached = property::check(CASES, case, |(tasks, actions)| {
        let mut fleet = Fleet::new(&tasks);
        for action in actions {
            fleet.act(action);
        }
        fleet.reached
    });
    property::assert_reached(
        reached,
        "other_type drained worker_aborted other_assignee other_version deleted replaced inactive \
         hold cancelled run_aborted rescheduled postponed invalid rerouted second_suspect \
         behind_for_mutex limit_locked limit_full leased \
         before_step suspect rescheduled_shard edited_placement awaited canary promoted",
    );
}
