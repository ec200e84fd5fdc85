//! Deletes the Jobs whose attempts have ended, whichever worker started them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use taskbell::Client;
use taskbell::remote::lease_states;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::LeaseState;
use tokio::time::sleep;

use super::cluster::describe;
use super::namespace::Namespace;
use super::state::JobFacts;

const INTERVAL: Duration = Duration::from_secs(2);
/// How long after its attempt a Job may first appear, and still be known as this worker's.
const MAX_WATCH_LAG: Duration = Duration::from_secs(300);

pub struct Sweeper {
    namespace: Arc<Namespace>,
    client: Client,
    /// The Jobs that were seen with a lease. They are this database's even if it forgets their
    /// rounds, as in a failover.
    own: HashSet<String>,
    /// The Jobs of another database whose app and Taskbell namespace have the same names.
    foreign: HashSet<String>,
}

/// Looks up the lease of each Job. The Jobs must be read first, because a lease is older than its
/// Job.
pub async fn with_lease_states(
    client: &Client,
    mut jobs: Vec<JobFacts>,
) -> Result<Vec<(JobFacts, LeaseState)>> {
    jobs.retain(|job| job.attempt.is_some());
    let attempts = jobs.iter().flat_map(|job| &job.attempt);
    let leases = Vec::from_iter(attempts.map(|it| (&it.lease, it.round_id.as_str())));
    let states = if jobs.is_empty() { Vec::new() } else { lease_states(client, &leases).await? };
    Ok(jobs.into_iter().zip(states).collect())
}

impl Sweeper {
    pub fn new(namespace: Arc<Namespace>, client: Client) -> Self {
        Self { namespace, client, own: HashSet::new(), foreign: HashSet::new() }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let mut backoff = Backoff::new(&self.namespace.app, "delete Kubernetes Jobs");
        loop {
            sleep(INTERVAL).await;
            let _ = backoff.check(self.sweep().await);
        }
    }

    async fn sweep(&mut self) -> Result<()> {
        let mut jobs = self.namespace.seen_jobs();
        let names = HashSet::<_>::from_iter(jobs.iter().map(|job| job.name.clone()));
        let attended = {
            let mut attended = self.namespace.attended.lock().unwrap();
            attended.retain(|_, until| until.is_none_or(|until| until.elapsed() < MAX_WATCH_LAG));
            attended.clone()
        };
        self.own.extend(attended.keys().cloned());
        self.own.retain(|name| names.contains(name));
        self.foreign.retain(|name| names.contains(name));
        let is_settled = |name| attended.get(name) == Some(&None) || self.foreign.contains(name);
        jobs = jobs.iter().filter(|it| !it.is_deleting && !is_settled(&it.name)).cloned().collect();

        let mut result = Ok(());
        for (JobFacts { name, .. }, lease) in with_lease_states(&self.client, jobs).await? {
            match lease {
                LeaseState::Held => _ = self.own.insert(name),
                LeaseState::Unknown if !self.own.contains(&name) => _ = self.foreign.insert(name),
                LeaseState::Ended | LeaseState::Unknown => {
                    result = result.and(self.namespace.delete(&name, None).await);
                }
            }
        }
        result.map_err(|error| anyhow!(describe(&error)))
    }
}
