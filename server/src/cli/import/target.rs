//! The requests of an import: what the app already holds, and applying the tasks in batches.

use std::collections::HashSet;

use anyhow::Result;
use axum::http::{Method, StatusCode};
use serde::Serialize;
use taskbell_core::limits::TASKS_AT_ONCE;

use super::Args;
use crate::cli::api_client::{self, ApiClient};
use crate::cli::terminal;
use crate::import::ids::Earlier;
use crate::import::{Job, Plan};
use crate::paths::percent_encode;
use crate::web::api::dto::{
    ApplyBody, ApplyResult, Change, ImportBody, List, TaskBody, TaskDetail,
};
use crate::web::http::extract::MAX_BODY_BYTES;

/// Few enough that a batch ends well within the store's timeout, even on a distant database.
const BATCH_TASKS: usize = 200;
/// Leaves room for the set's name.
const BATCH_BYTES: usize = MAX_BODY_BYTES - (16 << 10);

/// An app, and the set in it that holds the source's tasks.
pub struct Target<'a> {
    pub client: &'a ApiClient,
    pub set: String,
}

/// An import's requests. Each is one transaction.
pub struct Batches<'a> {
    target: &'a Target<'a>,
    args: &'a Args,
    jobs: Vec<&'a [Job]>,
    /// `None` if there is only one request, which then finds the orphans itself.
    orphans: Option<Vec<String>>,
}

impl<'a> Target<'a> {
    fn body(&self, tasks: Vec<TaskBody>, import: ImportBody, dry_run: bool) -> ApplyBody {
        let set = self.set.clone();
        ApplyBody { set, tasks, dry_run, import: Some(import), ..ApplyBody::default() }
    }

    async fn send(&self, body: &ApplyBody) -> Result<Vec<ApplyResult>> {
        let answer = self.client.send(Method::POST, "apply", body).await?;
        Ok(api_client::read::<List<_>>(&answer)?.items)
    }

    /// The ids of the set's tasks. To an import of nothing, they are all orphans.
    async fn members(&self) -> Result<Vec<String>> {
        let results = self.send(&self.body(Vec::new(), ImportBody::default(), true)).await?;
        Ok(results.into_iter().map(|result| result.id).collect())
    }

    pub async fn earlier(&self, plan: &Plan) -> Result<Earlier> {
        let mut earlier = Earlier::default();
        earlier.imported.extend(self.members().await?);
        // Only a dry run tells a new id from that of a deleted task.
        for ids in Vec::from_iter(plan.readable_ids.keys()).chunks(BATCH_TASKS) {
            let task = |id: &&String| TaskBody {
                id: Some(id.to_string()),
                task_type: "import".into(),
                ..TaskBody::default()
            };
            let import = ImportBody { orphans: Some(Vec::new()), ..ImportBody::default() };
            let results =
                self.send(&self.body(ids.iter().map(task).collect(), import, true)).await?;
            let used = results.into_iter().filter(|result| result.change != Change::Created);
            earlier.used.extend(used.map(|result| result.id));
        }
        for id in plan.shared_ids() {
            match self.client.read::<TaskDetail>(&format!("tasks/{}", percent_encode(id))).await {
                Ok(task) => earlier.tasks.extend([(id.to_owned(), task.definition.definition())]),
                Err(failure) if failure.status == Some(StatusCode::NOT_FOUND) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(earlier)
    }

    pub async fn batches(&'a self, plan: &'a Plan, args: &'a Args) -> Result<Batches<'a>> {
        // A paused task's id is sent twice.
        let sizes = plan.jobs.iter().map(|job| Ok(json_bytes(&task(job))? + json_bytes(&job.id)?));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        if sizes.len() <= TASKS_AT_ONCE && sizes.iter().sum::<usize>() <= BATCH_BYTES {
            return Ok(Batches { target: self, args, jobs: vec![&plan.jobs], orphans: None });
        }
        let ids: HashSet<_> = plan.jobs.iter().map(|job| &job.id).collect();
        let mut orphans = self.members().await?;
        orphans.retain(|id| !ids.contains(id));
        Ok(Batches { target: self, args, jobs: split(&plan.jobs, &sizes), orphans: Some(orphans) })
    }
}

impl Batches<'_> {
    pub fn may_have_orphans(&self) -> bool {
        self.orphans.as_ref().is_none_or(|orphans| !orphans.is_empty())
    }

    /// Orphans go first, so that no job ever has both an old and a new task.
    pub async fn apply(&self, dry_run: bool) -> Result<Vec<ApplyResult>> {
        let Some(orphans) = &self.orphans else {
            return self.send(self.jobs[0], None, dry_run).await;
        };
        let of_orphans = orphans.chunks(BATCH_TASKS).map(|ids| (&[][..], ids));
        let requests = Vec::from_iter(of_orphans.chain(self.jobs.iter().map(|it| (*it, &[][..]))));
        let progress = terminal::progress(requests.len() as u64);
        let mut results = Vec::new();
        for (jobs, orphans) in requests {
            let sent = self.send(jobs, Some(orphans.to_vec()), dry_run).await;
            if sent.is_err() && !dry_run && !results.is_empty() {
                let done = results.len();
                terminal::note(&format!("{done} tasks are done; import again for the rest"));
            }
            results.extend(sent?);
            progress.inc(1);
        }
        Ok(results)
    }

    async fn send(
        &self,
        jobs: &[Job],
        orphans: Option<Vec<String>>,
        dry_run: bool,
    ) -> Result<Vec<ApplyResult>> {
        let Args { paused, overwrite, prune, .. } = *self.args;
        let paused = jobs.iter().filter(|job| paused || job.is_disabled).map(|job| job.id.clone());
        let import = ImportBody { paused: paused.collect(), overwrite, orphans };
        let body = self.target.body(jobs.iter().map(task).collect(), import, dry_run);
        self.target.send(&ApplyBody { prune, ..body }).await
    }
}

fn task(job: &Job) -> TaskBody {
    TaskBody { id: Some(job.id.clone()), ..TaskBody::of(job.definition.clone()) }
}

/// The size of `value` as an item of a JSON list.
fn json_bytes(value: &impl Serialize) -> Result<usize> {
    Ok(serde_json::to_vec(value)?.len() + 1)
}

/// Splits `items`, which have these `sizes` in bytes, into batches that fit a request.
fn split<'a, T>(items: &'a [T], sizes: &[usize]) -> Vec<&'a [T]> {
    let mut batches = Vec::new();
    let (mut start, mut bytes) = (0, 0);
    for (index, size) in sizes.iter().enumerate() {
        if index > start && (index - start == BATCH_TASKS || bytes + size > BATCH_BYTES) {
            batches.push(&items[start..index]);
            (start, bytes) = (index, 0);
        }
        bytes += size;
    }
    batches.push(&items[start..]);
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_limited_in_tasks_and_in_bytes() {
        let lengths =
            |sizes: &[usize]| Vec::from_iter(split(sizes, sizes).iter().map(|it| it.len()));
        assert_eq!(lengths(&[1; 401]), [200, 200, 1]);
        assert_eq!(lengths(&[BATCH_BYTES / 2; 5]), [2, 2, 1]);
    }
}
