//! Tracks the jobs that an executor had when it reported that it is stopping.
//!
//! An executor closes its port first, and then waits for its jobs. Until they call back, neither a
//! timeout nor a new process at the same address proves that they have ended.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::time::Instant;

#[derive(Default)]
pub struct Stopping(Mutex<State>);

#[derive(Default)]
struct State {
    is_stopping: bool,
    /// When each job started stopping, if it has, by fencing token.
    jobs: HashMap<u64, Option<Instant>>,
}

impl Stopping {
    pub fn set(&self, is_stopping: bool) {
        let mut state = self.0.lock().unwrap();
        state.is_stopping = is_stopping;
        for since in state.jobs.values_mut().filter(|_| is_stopping) {
            since.get_or_insert_with(Instant::now);
        }
    }

    /// Adding a job again keeps its time.
    pub fn add(&self, token: u64) {
        let mut state = self.0.lock().unwrap();
        let since = state.is_stopping.then(Instant::now);
        state.jobs.entry(token).or_insert(since);
    }

    pub fn remove(&self, token: u64) {
        self.0.lock().unwrap().jobs.remove(&token);
    }

    /// Notes that the executor still has the job. If the executor has registered again, it did not
    /// stop after all.
    pub fn saw_running(&self, token: u64) {
        let mut state = self.0.lock().unwrap();
        if !state.is_stopping {
            state.jobs.insert(token, None);
        }
    }

    pub fn since(&self, token: u64) -> Option<Instant> {
        *self.0.lock().unwrap().jobs.get(&token)?
    }
}
