//! The built-in handlers of `taskbell worker`: commands, HTTP calls, Kubernetes Jobs and the ping.

mod accepted;
mod command;
mod group;
mod http;
pub mod kubernetes;
mod launch;
mod limits;
mod payload;
mod proc;
mod process_tree;
mod program;
mod reply;
mod report;
pub mod run_as;
mod tag;
mod tail;
mod watchdog;

use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use taskbell::remote::{ContextExt, may_detach};
use taskbell::{Client, Context, HandlerOptions, Outcome, Stop, WorkerBuilder};
use tokio::time::Instant;
use tracing::warn;

use self::command::Attempt;
use self::http::Endpoint;
use self::kubernetes::{JobHandler, Jobs};
use self::launch::Launch;
use self::report::{MAX_OUTPUT_BYTES, Verdict};
use self::tag::AttemptTag;
use crate::config::{Action, Config, HandlerConfig, PING};

enum Handler {
    Command(Box<Launch>),
    Http(Box<Endpoint>),
    Job(Box<JobHandler>),
}

/// Registers the ping handler and every handler in `config`.
pub async fn add(
    worker: WorkerBuilder<()>,
    client: &Client,
    config: &Config,
    app: &str,
) -> anyhow::Result<WorkerBuilder<()>> {
    let mut worker = worker.handle_raw(PING, HandlerOptions::new(), |_, _| async { Ok(()) });
    if let Some(capacity) = config.memory_capacity {
        worker = worker.memory_capacity(capacity.0);
        for (task_type, handler) in &config.handlers {
            if matches!(&handler.action, Action::Command(it) if it.limits.memory.is_none()) {
                warn!(
                    "handlers.{task_type} does not set `memory`, so memory_capacity does not count it"
                );
            }
        }
    }
    let (namespace, mut shared_jobs) = (&config.namespace, None);
    for (task_type, config) in &config.handlers {
        let setting = || format!("handlers.{task_type}");
        let handler = Arc::new(match &config.action {
            Action::Command(command) => {
                Handler::Command(Launch::check(command).with_context(setting)?.into())
            }
            Action::Http(http) => Handler::Http(Endpoint::new(http).with_context(setting)?.into()),
            Action::Job(job) => {
                let setting = setting() + ".kubernetes";
                let jobs = match shared_jobs.take() {
                    Some(jobs) => jobs,
                    None => Jobs::new(client, namespace, app).await.context(setting.clone())?,
                };
                let handler =
                    JobHandler::new(shared_jobs.insert(jobs).clone(), job, config.timeout);
                Handler::Job(handler.map_err(|error| anyhow!("{setting}.{error:#}"))?.into())
            }
        });
        let run = move |_, cx| handler.clone().run(cx);
        worker = worker.handle_raw(task_type.as_str(), options(config), run);
    }
    Ok(worker)
}

fn options(config: &HandlerConfig) -> HandlerOptions {
    let mut options = HandlerOptions::new();
    if let Some(timeout) = config.timeout {
        options = options.timeout(timeout);
    }
    if let Some(count) = config.max_attempts {
        options = options.max_attempts(count);
    }
    if let Some(backoff) = &config.backoff {
        options = options.with_backoff(backoff);
    }
    if let Some(runs) = config.concurrency {
        options = options.concurrency(runs as usize);
    }
    if let Action::Command(command) = &config.action
        && let Some(memory) = command.limits.memory
    {
        options = options.memory(memory.0);
    }
    if let Action::Job(_) = config.action {
        options = may_detach(options);
    }
    options
}

impl Handler {
    async fn run(self: Arc<Self>, cx: Context) -> Outcome {
        let payload = payload::of(&cx)?;
        let report = match &*self {
            Self::Command(launch) => {
                let attempt = Attempt {
                    payload: &payload,
                    trace: cx.trace(),
                    tag: AttemptTag::new(cx.round_id(), cx.shard().index, cx.attempt()),
                    expiry: &|share| cx.expires_at(share).unwrap_or_else(Instant::now),
                };
                command::run(launch, attempt, |text| cx.write_log(text), cx.cancelled()).await
            }
            Self::Job(handler) => Box::pin(handler.run(&cx, &payload)).await.into(),
            Self::Http(endpoint) => {
                // A wait that has begun keeps its own timeout, even if the setting is gone.
                if accepted::is_stored(&cx).await? {
                    let timeout = endpoint.await_signal.unwrap_or_default();
                    return accepted::wait_for_signal(&cx, timeout).await;
                }
                if endpoint.await_signal.is_some() {
                    accepted::drop_old_answers(&cx).await?;
                }
                let report =
                    endpoint.call(payload, cx.trace(), cx.log_limit(), cx.cancelled()).await;
                let body = &report.output;
                cx.write_log(body);
                // The start of a reply says more than its end.
                if body.len() > MAX_OUTPUT_BYTES {
                    cx.set_log_excerpt(&body[..body.floor_char_boundary(MAX_OUTPUT_BYTES)]);
                }
                report
            }
        };
        match report.verdict {
            Verdict::Done => Ok(()),
            Verdict::Accepted(timeout) => {
                accepted::store(&cx).await?;
                accepted::wait_for_signal(&cx, timeout).await
            }
            Verdict::Unfinished(cause) if !cx.has_failover() => {
                Err(Stop::give_up(cause + ", and failover is off"))
            }
            Verdict::Retry(cause) | Verdict::Unfinished(cause) => Err(Stop::retry(cause)),
            Verdict::RetryAfter(cause, wait) => {
                cx.delay_retry(wait);
                Err(Stop::retry(cause))
            }
            Verdict::Expired => {
                cx.cancel_as_lost("the worker could not confirm its lease");
                Err(Stop::Interrupted)
            }
            Verdict::GiveUp(cause) => Err(Stop::give_up(cause)),
            Verdict::Snooze(wait) => Err(Stop::Snooze(wait)),
            Verdict::Cancelled => Err(Stop::Interrupted),
        }
    }
}
