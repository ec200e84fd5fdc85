//! What a run that is a Kubernetes Job is waiting for.

use super::{Reason, Situation, Why, because};
use crate::run::Run;
use crate::say;
use crate::sentence::Sentence;

#[derive(Clone, Debug)]
pub struct DetachedWork {
    pub shard: u32,
    /// The namespace and name of its Job, once that may start.
    pub job: Option<String>,
    /// What its worker last reported as the reason why it does not start or stop.
    pub waiting_for: Option<String>,
}

impl Situation {
    /// No server expires the lease of such a run.
    pub(super) fn unattended_job(&self, run: &Run) -> Option<Why> {
        let job = self.detached_work(run)?.job.as_ref()?;
        let sentence = say!(
            "Its worker is gone. Its Kubernetes Job {job} goes on, and waits to be taken over by a worker with a Kubernetes handler for its type.",
            job = job
        );
        let is_unattended = run.wake_at < self.snapshot.at.now && !self.has_unrecorded_result;
        is_unattended.then(|| because(Reason::NoWorker, sentence))
    }

    pub(super) fn waiting_job(&self, run: &Run) -> Option<Why> {
        let work = self.detached_work(run).filter(|_| run.shards == 1)?;
        let sentence = say!("It is waiting: {cause}", cause = work.waiting_for.as_ref()?);
        Some(because(Reason::Starting, sentence))
    }

    pub(super) fn job_remarks(&self, reason: Reason) -> Vec<Sentence> {
        if !matches!(reason, Reason::Running | Reason::Cancelling) {
            return Vec::new();
        }
        let is_sharded = self.runs.iter().any(|run| run.shards > 1);
        let waiting =
            self.detached.iter().find_map(|it| Some((it.shard, it.waiting_for.as_ref()?)));
        let job = self.detached.first().and_then(|work| work.job.as_ref());
        Vec::from_iter(match (waiting, job) {
            (Some((shard, cause)), _) if is_sharded => {
                Some(say!("Shard {shard} is waiting: {cause}", shard = shard, cause = cause))
            }
            (Some((_, cause)), _) => Some(say!("It is waiting: {cause}", cause = cause)),
            (None, Some(job)) if !is_sharded => {
                Some(say!("Its Kubernetes Job is {job}.", job = job))
            }
            (None, _) => None,
        })
    }

    fn detached_work(&self, run: &Run) -> Option<&DetachedWork> {
        self.detached.iter().find(|work| work.shard == run.key.shard)
    }
}
