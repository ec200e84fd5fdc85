//! The names, labels and annotations that tie a Job to its attempt.
//!
//! A name or label has at most 63 plain characters, so users' text enters it only as a hash.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use taskbell::Context;
use taskbell::remote::{ContextExt, DetachExt};
use taskbell_core::run::{Lease, RunKey};

/// The Taskbell namespace and app.
const OWNER: &str = "taskbell/owner";
/// The owner, task and shard. The attempts that share it must not overlap.
const RUN: &str = "taskbell/run";
/// The Job's name, on its pod too.
pub const JOB: &str = "taskbell/job";
/// Set when the Job is first resumed, and changed by each worker that takes it over.
pub const STARTED_BY: &str = "taskbell/started-by";
/// Names the container that does the work. `kubectl logs` reads it too.
pub const MAIN_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const TASK: &str = "taskbell/task";
const SHARD: &str = "taskbell/shard";
const TOKEN: &str = "taskbell/fencing-token";
const ROUND: &str = "taskbell/round-id";

pub const NAME_PREFIX: &str = "tb-";
/// With the prefix and the hash, it leaves room for the suffix of a pod's name.
const MAX_SLUG_CHARS: usize = 30;
const HASH_BYTES: usize = 10;

pub struct Owner(String);

/// Identifies the attempt that a Job belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct AttemptId {
    pub lease: Lease,
    pub round_id: String,
}

pub struct Names {
    pub job: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl Owner {
    pub fn new(taskbell_namespace: &str, app: &str) -> Self {
        Self(hash(&[taskbell_namespace, app]))
    }

    pub fn selector(&self) -> String {
        format!("{OWNER}={}", self.0)
    }
}

impl AttemptId {
    pub fn read(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let shard = annotations.get(SHARD)?.parse().ok()?;
        let run = RunKey { task_id: annotations.get(TASK)?.clone(), shard };
        let lease = Lease { run, token: annotations.get(TOKEN)?.parse().ok()? };
        Some(Self { lease, round_id: annotations.get(ROUND)?.clone() })
    }
}

impl Names {
    pub fn of(owner: &Owner, cx: &Context) -> Self {
        let id = AttemptId { lease: cx.lease().clone(), round_id: cx.round_id().to_owned() };
        Self::new(owner, cx.task_type(), id)
    }

    pub fn sample() -> Self {
        let lease = Lease { run: RunKey { task_id: "sample".into(), shard: 0 }, token: 0 };
        Self::new(&Owner::new("", ""), "doctor", AttemptId { lease, round_id: String::new() })
    }

    fn new(owner: &Owner, task_type: &str, AttemptId { lease, round_id }: AttemptId) -> Self {
        let (shard, token) = (lease.run.shard.to_string(), lease.token.to_string());
        let run = hash(&[&owner.0, &lease.run.task_id, &shard]);
        let job = format!("{NAME_PREFIX}{}{}", slug(task_type), hash(&[&run, &round_id, &token]));
        let labels = [
            ("app.kubernetes.io/managed-by", "taskbell".into()),
            (OWNER, owner.0.clone()),
            (RUN, run),
            (JOB, job.clone()),
        ];
        let annotations =
            [(TASK, lease.run.task_id), (SHARD, shard), (TOKEN, token), (ROUND, round_id)];
        let map = |pairs: [(&str, String); 4]| pairs.map(|(key, it)| (key.to_owned(), it)).into();
        Self { job, labels: map(labels), annotations: map(annotations) }
    }

    /// Selects the Jobs of every attempt at this task and shard.
    pub fn run_selector(&self) -> String {
        format!("{RUN}={}", self.labels[RUN])
    }
}

/// The type's ASCII words, each followed by a dash.
fn slug(task_type: &str) -> String {
    let words = task_type.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut slug = Vec::from_iter(words).join("-").to_ascii_lowercase();
    slug.truncate(MAX_SLUG_CHARS);
    if slug.is_empty() || slug.ends_with('-') { slug } else { slug + "-" }
}

fn hash(parts: &[&str]) -> String {
    let mut digest = Sha256::new();
    for part in parts {
        digest.update((part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    hex::encode(&digest.finalize()[..HASH_BYTES])
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn id(task: &str, shard: u32, token: u64, round: &str) -> AttemptId {
        let run = RunKey { task_id: task.into(), shard };
        AttemptId { lease: Lease { run, token }, round_id: round.into() }
    }

    #[test]
    fn only_the_same_attempt_has_the_same_name() {
        let name = |namespace, app, id| Names::new(&Owner::new(namespace, app), "t", id).job;
        let names = [
            name("a", "bc", id("x", 0, 1, "r")),
            name("a", "bc", id("x", 0, 1, "r")),
            name("ab", "c", id("x", 0, 1, "r")),
            name("a", "bc", id("X", 0, 1, "r")),
            name("a", "bc", id("x", 1, 1, "r")),
            name("a", "bc", id("x", 0, 2, "r")),
            name("a", "bc", id("x", 0, 1, "s")),
        ];
        assert_eq!(names[0], names[1]);
        assert_eq!(HashSet::<_>::from_iter(&names).len(), names.len() - 1);
    }

    #[test]
    fn any_type_and_id_give_a_valid_name_and_can_be_read_back() {
        for task_type in ["order.sync", "订单", "--", &"a.".repeat(128), &"b".repeat(256)] {
            let id = id("订单 /\"$(X)\n", 3, u64::MAX, "r");
            let names = Names::new(&Owner::new("n", "a"), task_type, id.clone());
            assert!(names.job.len() <= 57 && !names.job.contains("--"), "{}", names.job);
            assert!(names.job.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')));
            assert_eq!(AttemptId::read(&names.annotations), Some(id));
        }
    }
}
