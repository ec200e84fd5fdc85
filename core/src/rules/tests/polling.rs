//! An in-memory server and worker for one task. It computes the lanes as the schema does.

use super::*;
use crate::control::Control;
use crate::name::Name;
use crate::schedule::calendar::Calendar;

pub struct App {
    pub table: Table,
    /// It is called `work`.
    pub calendar: Option<Calendar>,
    pub is_held: bool,
    pub has_worker: bool,
    /// How long each round takes.
    pub takes: Duration,
    /// The planned time of each round that has started, and when it did.
    pub started: Vec<(Timestamp, Timestamp)>,
}

impl App {
    /// At 12:00, after a first poll.
    pub fn new(cron: &str, next: Option<&str>, options: &str) -> Self {
        let mut app = Self::unpolled(Table::new(cron, next, options));
        app.poll();
        app
    }

    pub fn unpolled(table: Table) -> Self {
        let calendar = Some(Calendar::new().weekend([]));
        let takes = Duration::ZERO;
        Self { table, calendar, is_held: false, has_worker: true, takes, started: vec![] }
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.table.snapshot();
        snapshot.calendars.insert(Name::fold("work"), self.calendar.clone());
        snapshot.controls.0.extend(self.is_held.then_some(Control::Hold { task_type: None }));
        snapshot
    }

    /// Runs the server and the worker until nothing is left to do at this time.
    pub fn poll(&mut self) {
        assert!((0..1000).any(|_| !self.step()), "it never comes to rest: {:?}", self.table.task);
    }

    fn step(&mut self) -> bool {
        let snapshot = self.snapshot();
        let table = &mut self.table;
        let task = &mut table.task;
        let now = snapshot.at.now;
        let mut changes = Changes::default();
        let columns =
            (&task.cron_string, &task.time_zone_id, &task.first_trigger_time, &task.options);
        task.schedule_key = Some(format!("{columns:?}"));
        let next = task.progress.next_time(Offset::UTC).unwrap();
        let is_due = next.is_none_or(|next| next <= now && !self.is_held);
        let has_ended = |(_, start): &(_, Timestamp)| *start + self.takes <= now;
        match table.runs.first() {
            None if task.is_edited() || (task.progress.is_active() && is_due) => {
                table.ids += 1;
                open(task, (!self.is_held).then(|| table.ids.to_string()), &snapshot, &mut changes);
            }
            None => return false,
            Some(run) if needs_reconciling(run, Some(task), &snapshot) => {
                reconcile(Some(task), table.runs.clone(), &snapshot, &mut changes);
            }
            Some(run) if run.state == RunState::Delayed && run.wake_at <= now => {
                changes.changed_runs.push(run.clone().moved(RunState::Queued, now));
            }
            Some(run) if run.state == RunState::Queued && self.has_worker => {
                assert!(startable(run, task, false, &snapshot).is_some());
                self.started.push((run.scheduled_at, now));
                table.lease();
            }
            Some(run) if run.holder.is_some() && self.started.last().is_some_and(has_ended) => {
                table.end(Ending::Succeeded);
            }
            Some(_) => return false,
        }
        table.apply(changes);
        true
    }

    /// Polls each ten seconds up to this time of day.
    pub fn run_until(&mut self, of_day: &str) {
        while self.table.at.now < time(of_day) {
            self.table.at.now = time(of_day).min(self.table.at.now + Duration::from_secs(10));
            self.poll();
        }
    }

    /// As by SQL, and then a poll.
    pub fn edit(&mut self, edit: impl FnOnce(&mut TaskRow)) {
        edit(&mut self.table.task);
        self.poll();
    }

    pub fn set_cron(&mut self, cron: &str) {
        self.edit(|task| task.cron_string = Some(cron.to_owned()).filter(|it| !it.is_empty()));
    }

    pub fn set_options(&mut self, options: &str) {
        self.edit(|task| task.options = Some(options.into()));
    }

    pub fn set_status(&mut self, status: i64) {
        self.edit(|task| task.progress.status = status);
    }

    /// The planned times of the rounds so far, as hours and minutes.
    pub fn ran(&self) -> String {
        let times = self.started.iter().map(|(fire_time, _)| fire_time.strftime("%R").to_string());
        times.collect::<Vec<_>>().join(" ")
    }
}
