//! The app-wide state that rules need in addition to the rows that they are given.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::control::Controls;
use crate::name::Name;
use crate::route::Route;
use crate::schedule::calendar::Calendar;
use crate::time::Moment;
use crate::worker::WorkerRecord;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub at: Moment,
    pub controls: Controls,
    /// Sorted by id. Only the transactions that need the workers load them.
    pub workers: Vec<WorkerRecord>,
    /// The calendars that have been loaded. The value is `None` for a name that is not defined.
    pub calendars: HashMap<Name, Option<Calendar>>,
}

impl Snapshot {
    /// With no controls and no workers.
    pub fn at(at: Moment) -> Self {
        Self { at, controls: Controls::default(), workers: Vec::new(), calendars: HashMap::new() }
    }

    /// The workers that would take a run on `route` now.
    pub fn serving(&self, route: &Route) -> impl Iterator<Item = &WorkerRecord> {
        let ready = self.workers.iter().filter(|worker| worker.is_alive && !worker.load.stopping);
        ready.filter(|worker| self.controls.lets_serve(&worker.registration, route))
    }

    pub fn is_served(&self, route: &Route) -> bool {
        self.serving(route).next().is_some()
    }

    /// Until when `route` has had a worker, if it ever had one.
    pub fn last_served(&self, route: &Route) -> Option<Timestamp> {
        let serves = |worker: &&WorkerRecord| self.controls.lets_serve(&worker.registration, route);
        self.workers.iter().filter(serves).map(|worker| worker.alive_until).max()
    }
}
